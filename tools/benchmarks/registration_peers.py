"""Registration as users would run it without mocostream. Each gives a field (axis, [z,] y, x) in pixels."""

import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel
import numpy as np

from mocostream.core.operators.fields import pixel_indices


def has_demons() -> bool:
    return find_spec("SimpleITK") is not None


def has_niftyreg() -> bool:
    return shutil.which("reg_f3d") is not None


def _magnitude(image: np.ndarray) -> np.ndarray:
    return (100 * abs(image) / abs(image).mean()).astype(np.float32)


def demons(reference: np.ndarray, moving: np.ndarray, smoothing: float) -> np.ndarray:
    """SimpleITK's diffeomorphic Demons at three scales; `smoothing` is in pixels of each scale."""
    import SimpleITK as sitk

    images = [sitk.GetImageFromArray(_magnitude(image)) for image in (reference, moving)]
    field: Any = None
    for shrink in (4, 2, 1):
        blurred = [sitk.SmoothingRecursiveGaussian(image, shrink / 2) for image in images]
        level = [sitk.Shrink(image, [shrink] * reference.ndim) for image in blurred]
        method = sitk.DiffeomorphicDemonsRegistrationFilter()
        method.SetNumberOfIterations(30)
        method.SetStandardDeviations(smoothing)
        start = [] if field is None else [sitk.Resample(field, level[0], useNearestNeighborExtrapolator=True)]
        field = method.Execute(*level, *start)
    return np.moveaxis(sitk.GetArrayFromImage(field), -1, 0).astype(np.float32)


def niftyreg(reference: np.ndarray, moving: np.ndarray, spacing: float) -> np.ndarray:
    """NiftyReg's cubic B-spline registration, with knots `spacing` pixels apart."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        for file, image in (("reference.nii", reference), ("moving.nii", moving)):
            nibabel.save(nibabel.Nifti1Image(_magnitude(image).T, np.eye(4)), folder / file)
        for line in (
            f"reg_f3d -ref reference.nii -flo moving.nii -cpp knots.nii -res out.nii -sx {-spacing} -voff",
            "reg_transform -ref reference.nii -def knots.nii map.nii",
        ):
            subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)
        positions = nibabel.Nifti1Image.from_filename(folder / "map.nii", mmap=False).get_fdata(
            dtype=np.float32
        )
    positions = positions.T.reshape(reference.ndim, *reference.shape)
    return positions - pixel_indices(positions)
