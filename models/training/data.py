"""Series of 2D images for training and validation, and their split by subject."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.models.images import NIFTI, is_nifti, read_arrays, read_nifti

SMALLEST_SIDE = 16


@dataclass(frozen=True, eq=False)
class Series:
    """This holds `frames` (frame, y, x) of one slice.

    `labels`, of a pair of frames, serve validation alone.
    """

    subject: str
    frames: np.ndarray
    labels: np.ndarray | None = None


def _slices(
    path: Path, subject: str, frames: np.ndarray, labels: np.ndarray | None = None
) -> Iterator[Series]:
    """Give the series in `frames` ([[slice,] frame,] y, x), without their blank frames."""
    if not 2 <= frames.ndim <= 4 or min(frames.shape[-2:]) < SMALLEST_SIDE:
        raise Refusal(
            f"{path}: expected ([[slice,] frame,] y, x) with sides of {SMALLEST_SIDE} or more,"
            f" not {frames.shape}"
        )
    if labels is not None and labels.shape != frames.shape:
        raise Refusal(f"{path}: the labels are {labels.shape}, but the frames are {frames.shape}")
    shape = (1, 1, *frames.shape)[-4:]
    for index, series in enumerate(abs(frames).reshape(shape)):
        shown = series[np.ptp(series, (1, 2)) > 0]
        marks = (
            labels.reshape(shape)[index] if labels is not None and len(shown) == len(series) == 2 else None
        )
        if len(shown):
            yield Series(subject, shown, marks if marks is not None and marks.any((1, 2)).all() else None)


def _acdc_patient(folder: Path) -> Iterator[Series]:
    """End-diastole and end-systole with their labels, and the whole cycle."""
    phases = dict(re.findall(r"^(ED|ES):\s*(\d+)", (folder / "Info.cfg").read_text("latin-1"), re.MULTILINE))

    def volumes(ending: str) -> list[np.ndarray]:
        paths = [folder / f"{folder.name}_{ending}{suffix}" for suffix in NIFTI]
        return [read_nifti(path)[0].swapaxes(0, 1) for path in paths if path.is_file()][:1]

    def both_ends(ending: str) -> np.ndarray | None:
        ends = [
            each for _, frame in sorted(phases.items()) for each in volumes(f"frame{int(frame):02}{ending}")
        ]
        return np.concatenate(ends, 1) if len(ends) == 2 and ends[0].shape == ends[1].shape else None

    frames = both_ends("")
    if frames is None:
        raise Refusal(f"{folder}: Info.cfg does not name an ED and an ES frame that lie beside it")
    yield from _slices(folder, folder.name, frames, both_ends("_gt"))
    for cycle in volumes("4d"):
        yield from _slices(folder, folder.name, cycle)


def _series(path: Path) -> Iterator[Series]:
    name = path.name.lower()
    subject = re.split(r"_|\.n(?:ii|py|pz)", path.name, flags=re.IGNORECASE)[0]
    if (path / "Info.cfg").is_file():
        yield from _acdc_patient(path.resolve())
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from _series(child)
    elif is_nifti(path):
        yield from _slices(path, subject, read_nifti(path)[0].swapaxes(0, 1))
    elif name.endswith((".npy", ".npz")):
        arrays = read_arrays(path)
        yield from _slices(path, subject, arrays["frames"], arrays.get("labels"))


def read_series(paths: Sequence[Path]) -> list[Series]:
    """Give all series in these files and folders. A subject is a file's name up to its first underscore."""
    found = []
    for path in paths:
        series = list(_series(path)) if path.exists() else []
        if not series:
            raise Refusal(f"{path} holds no images (.npy, .npz, .nii, .nii.gz, or ACDC's patient folders)")
        found += series
    return found


def split(series: Sequence[Series], folds: int, fold: int) -> tuple[list[Series], list[Series]]:
    """Give the series for training and for validation. Each subject is held out in exactly one fold."""
    subjects = sorted({each.subject for each in series}, key=lambda name: sha256(name.encode()).digest())
    if 0 < len(subjects) < folds:
        raise Refusal(
            f"{folds} folds need {folds} subjects, but the data hold {len(subjects)} (a subject is a file's"
            " name up to its first underscore); lower --folds, or train without validation: --folds 1"
        )
    held_out = subjects[fold::folds] if folds > 1 else []
    training = [each for each in series if each.subject not in held_out]
    return training, [each for each in series if each.subject in held_out]
