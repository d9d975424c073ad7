"""`mocostream register`: displacement fields between plain images."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mocostream.core.errors import Refusal
from mocostream.tools.console import Device, DeviceOption, ForceOption

if TYPE_CHECKING:
    import numpy as np

MOST_WORKERS = 4


class Method(StrEnum):
    LAPNET = "lapnet"
    LAPNET_CNN = "lapnet-cnn"
    LAP = "lap"
    LAP_KSPACE = "lap-kspace"
    CSA = "csa"


@dataclass(frozen=True)
class _Input:
    images: "np.ndarray"
    """They are ([series,] frame, [z,] y, x)."""
    nifti: Any = None


def _read_nifti(paths: Sequence[Path], volumes: bool) -> _Input:
    import numpy as np

    from mocostream.models.images import read_nifti

    stacks, files = zip(*map(read_nifti, paths), strict=True)
    for path, stack, file in zip(paths, stacks, files, strict=True):
        if stack.shape[1:] != stacks[0].shape[1:] or not np.allclose(file.affine, files[0].affine, atol=1e-3):
            raise Refusal(f"{path} does not lie on the voxels of {paths[0]}; resample it first")
    frames = np.concatenate(stacks)
    return _Input(frames if volumes else frames.swapaxes(0, 1), files[0])


def _read_arrays(paths: Sequence[Path], dimensions: int) -> _Input:
    import numpy as np

    from mocostream.models.images import read_arrays

    arrays, image = [read_arrays(path)["frames"] for path in paths], "z, y, x"[-3 * dimensions + 2 :]
    if len(paths) == 1:
        if arrays[0].ndim - dimensions not in (1, 2):
            raise Refusal(f"{paths[0]}: expected ([series,] frame, {image}), not {arrays[0].shape}")
        return _Input(arrays[0])
    for path, array in zip(paths, arrays, strict=True):
        if array.ndim != dimensions or array.shape != arrays[0].shape:
            raise Refusal(
                f"{path}: several files must each hold one image ({image}) of one size, not {array.shape}"
            )
    return _Input(np.stack(arrays))


def _write(path: Path, array: "np.ndarray", source: _Input, volumes: bool) -> None:
    """`array` is images or fields, with the leading axes of the input."""
    import numpy as np

    from mocostream.models.images import is_nifti

    if not is_nifti(path):
        with path.open("wb") as file:
            np.save(file, array)
        return
    import nibabel

    vectors = array.ndim > source.images.ndim
    if not volumes:
        array = np.moveaxis(array, 0, -3)  # (frame, [axis,] z, y, x)
    image = nibabel.Nifti1Image((array.swapaxes(0, 1) if vectors else array).T, source.nifti.affine)
    header = source.nifti.header
    image.set_qform(*header.get_qform(coded=True))
    image.set_sform(*header.get_sform(coded=True))
    image.header.set_xyzt_units(*header.get_xyzt_units())
    image.header["pixdim"][4] = header["pixdim"][4]
    image.header.set_intent("vector" if vectors else "none", name="voxels" if vectors else "")
    nibabel.save(image, path)


def command(
    frames: Annotated[
        list[Path],
        typer.Argument(
            help="An array ([series,] frame, y, x) in .npy or .npz, or NIfTI (x, y, z, frame). "
            "Several files give the frames in turn."
        ),
    ],
    method: Annotated[
        Method,
        typer.Option(help="lapnet is our variant and lapnet-cnn the published one. csa suits hearts, in 2D."),
    ] = Method.LAPNET,
    fields: Annotated[
        Path | None,
        typer.Option(help="Save the fields in pixels: .npy ([series,] frame, axis, y, x) or NIfTI."),
    ] = None,
    warped: Annotated[Path | None, typer.Option(help="Save the frames, moved onto the reference.")] = None,
    reference: Annotated[int, typer.Option(min=0, help="The frame that stays still.")] = 0,
    volumes: Annotated[
        bool, typer.Option("--volumes", help="Frames are (z, y, x); register in 3D, not slice by slice.")
    ] = False,
    weights: Annotated[
        Path | None, typer.Option(help="From `mocostream train`, for the shipped ones.")
    ] = None,
    refine: Annotated[bool, typer.Option(help="Fit the fields of csa to the images afterwards.")] = True,
    device: DeviceOption = Device.AUTO,
    force: ForceOption = False,
) -> None:
    """Find how tissue moves from one frame of each series to the others."""
    import numpy as np
    from threadpoolctl import threadpool_limits

    from mocostream.chains.device import choose_device
    from mocostream.chains.runner import available_cores
    from mocostream.core.arrays import to_host
    from mocostream.core.operators.fields import remove_folds, warp
    from mocostream.gadgets.io.sources import naming
    from mocostream.gadgets.io.staging import staged
    from mocostream.models.images import is_nifti
    from mocostream.models.registration import register
    from mocostream.models.storage import load_weights

    targets, dimensions = [path for path in (fields, warped) if path], 3 if volumes else 2
    if not targets:
        raise Refusal("name an output: --fields or --warped")
    for path in [*frames, *targets]:
        if is_nifti(path) != is_nifti(frames[0]) and (path in frames or is_nifti(path)):
            raise Refusal(f"{path}: NIfTI and arrays do not mix, since arrays have no geometry")
        if path in targets and not is_nifti(path) and path.suffix != ".npy":
            raise Refusal(f"{path}: an output is .npy, .nii or .nii.gz")
    xp = import_module("cupy" if choose_device(device) == "cuda" else "numpy")

    with staged(targets, [*frames, *([weights] if weights else [])], force) as paths:
        source = _read_nifti(frames, volumes) if is_nifti(frames[0]) else _read_arrays(frames, dimensions)
        leading, shape = source.images.shape[:-dimensions], source.images.shape[-dimensions:]
        if leading[-1] < max(2, reference + 1):
            where = " (along the fourth axis of a NIfTI file)" if source.nifti else ""
            raise Refusal(f"{frames[0]}: needs {max(2, reference + 1)} frames{where}, but has {leading[-1]}")
        images = source.images.reshape(-1, leading[-1], *shape)
        found = np.zeros((*images.shape[:2], dimensions, *shape), np.float32)
        others = [frame for frame in range(leading[-1]) if frame != reference]

        uses_pytorch = method is Method.CSA or (
            method.startswith("lapnet") and load_weights(method.value, weights).model != "lapnet"
        )

        def fill(series: np.ndarray, out: np.ndarray) -> None:
            if uses_pytorch:  # Its own threads spin, which is very slow when they share a core.
                import_module("torch").set_num_threads(1)
            pair = xp.asarray(series[reference]), xp.asarray(series[others])
            moves = register(*pair, method.value, weights=weights, refine=refine)
            for frame, field in zip(others, moves, strict=True):
                out[frame] = to_host(remove_folds(field))

        workers = 1 if volumes else min(available_cores(), MOST_WORKERS)
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(workers) as pool, naming(frames[0]):
            list(pool.map(fill, images, found))
        if fields:
            _write(paths[0], found.reshape(*leading, dimensions, *shape), source, volumes)
        if warped:
            pairs = zip(images.reshape(-1, *shape), found.reshape(-1, dimensions, *shape), strict=True)
            _write(
                paths[-1], np.reshape([warp(*pair) for pair in pairs], source.images.shape), source, volumes
            )
