"""The Python interface: run a chain on a file or on arrays, and get arrays back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from mocostream.chains.chain import Chain
from mocostream.chains.files import run_on_file
from mocostream.chains.loading import load_chain
from mocostream.chains.runner import run_chain
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.io.arrays import Sampling, scan_from_arrays
from mocostream.gadgets.messages import Header, Image, Message, Motion, Notice, Series

ChainLike = Chain | str | PathLike[str]


@dataclass(frozen=True)
class Reconstruction:
    images: Sequence[Image]
    """Of all series, in the order of their keys."""
    warnings: Sequence[str]

    def series(self, series: Series) -> list[Image]:
        return [image for image in self.images if image.series == series]

    @property
    def corrected(self) -> np.ndarray:
        """(image, [z,] y, x) float32"""
        return np.stack([image.pixels for image in self.series(Series.CORRECTED)])

    @property
    def uncorrected(self) -> np.ndarray:
        return np.stack([image.pixels for image in self.series(Series.UNCORRECTED)])

    @property
    def motion(self) -> list[Motion]:
        """What each corrected image was recovered with."""
        return [image.motion for image in self.series(Series.CORRECTED) if image.motion]


def reconstruct(
    raw: str | PathLike[str] | Iterable[Message],
    chain: ChainLike = "rigid",
    *,
    device: str = "auto",
    threads: int | None = None,
) -> Reconstruction:
    """Run a chain on an ISMRMRD file, or on a `Header` followed by `Readouts`.

    `chain` is a shipped name, a YAML or XML file, or the result of `load_chain`, which also takes
    settings. Input that cannot give a right image raises `Refusal`.
    """
    chain = chain if isinstance(chain, Chain) else load_chain(chain)
    if isinstance(raw, str | PathLike):
        messages = (message for message, _ in run_on_file(chain, Path(raw), None, None, device, threads))
    else:
        messages = run_chain(chain, raw, device=device, threads=threads)
    images: list[Image] = []
    warnings: list[str] = []
    for message in messages:
        if isinstance(message, Header):
            images, warnings = [], []
        elif isinstance(message, Image):
            images.append(message)
        elif isinstance(message, Notice):
            warnings.append(str(message))
    if not images:
        raise Refusal("there are no readouts from which an image can be made")
    return Reconstruction(sorted(images, key=lambda image: image.key), warnings)


def reconstruct_arrays(
    data: np.ndarray,
    k: np.ndarray,
    matrix: int,
    fov_mm: float,
    chain: ChainLike = "rigid",
    *,
    noise: np.ndarray | None = None,
    sampling: Sampling = "blades",
    device: str = "auto",
    threads: int | None = None,
) -> Reconstruction:
    """Run a chain on 2D slices: `data` is (slice, shot, coil, line, sample), `noise` (coil, sample).

    `k` is (shot, line, sample, 2) in cycles/mm, x before y. With radial or Cartesian `sampling`, each
    shot is one motion state.
    """
    messages = scan_from_arrays(data, k, Grid((matrix, matrix), (fov_mm, fov_mm)), noise, sampling)
    return reconstruct(messages, chain, device=device, threads=threads)
