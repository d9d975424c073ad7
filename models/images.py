"""Image files as users keep them: NumPy arrays and NIfTI."""

import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mocostream.core.errors import Refusal

NIFTI = (".nii", ".nii.gz")
_UNREADABLE = (ValueError, EOFError, OSError, BadZipFile, zlib.error)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(NIFTI)


def checked(images: np.ndarray, path: Path) -> np.ndarray:
    """Return `images` as float32 or complex64, if they are finite numbers."""
    if images.dtype.kind not in "buifc" or not images.size:
        raise Refusal(f"{path} holds no images: its array is {images.dtype} of shape {images.shape}")
    with np.errstate(over="ignore"):
        images = images.astype(np.complex64 if images.dtype.kind == "c" else np.float32)
    if not np.isfinite(images).all():
        raise Refusal(f"{path}: some pixels are not finite")
    return images


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read the arrays `frames` and `labels` of an .npz file; the one array of any other file is `frames`."""
    try:
        with path.open("rb") as file:
            content = np.load(file)
            arrays = {"frames": content} if isinstance(content, np.ndarray) else dict(content)
    except FileNotFoundError:
        raise
    except _UNREADABLE as error:
        raise Refusal(f"{path} is not a readable .npy, .npz or NIfTI file") from error
    if len(arrays) == 1:
        arrays = {"frames": next(iter(arrays.values()))}
    if "frames" not in arrays:
        raise Refusal(f"{path} holds no array named frames, only {', '.join(arrays)}")
    return arrays | {"frames": checked(arrays["frames"], path)}


def read_nifti(path: Path) -> tuple[np.ndarray, Any]:
    """Return the images (frame, z, y, x), which reverses the file's axes, and the file."""
    import nibabel

    try:
        file: Any = nibabel.load(path)
        images = np.asanyarray(file.dataobj)
    except (*_UNREADABLE, nibabel.filebasedimages.ImageFileError) as error:
        raise Refusal(f"{path} is not a readable NIfTI file: {error}") from error
    if images.ndim < 2 or max(images.shape[4:], default=1) > 1:
        raise Refusal(f"{path}: expected the axes x, y[, z[, frame]], not the shape {images.shape}")
    return checked(images.reshape((*images.shape, 1, 1)[:4]).T, path), file
