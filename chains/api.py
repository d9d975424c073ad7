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
from mocostream.gadgets.io.latest import Latest
from mocostream.gadgets.messages import Image, Message, Motion, Series

ChainLike = Chain | str | PathLike[str]


@dataclass(frozen=True)
class Reconstruction:
    images: Sequence[Image]
    """These are the images of all series, in the order of their keys."""
    warnings: Sequence[str]

    def series(self, series: Series) -> list[Image]:
        return [image for image in self.images if image.series == series]

    @property
    def corrected(self) -> np.ndarray:
        """The images are (image, [z,] y, x): float32, or complex64 with `recover.complex`."""
        return np.stack([image.pixels for image in self.series(Series.CORRECTED)])

    @property
    def uncorrected(self) -> np.ndarray:
        return np.stack([image.pixels for image in self.series(Series.UNCORRECTED)])

    @property
    def motion(self) -> list[Motion]:
        """Give what each corrected image was recovered with."""
        return [image.motion for image in self.series(Series.CORRECTED) if image.motion]

    def _repr_html_(self) -> str:
        from mocostream.gadgets.io.formats.notebook import notebook_html

        return notebook_html(self.images, self.warnings)

    def __repr__(self) -> str:
        return f"<Reconstruction of {len(self.series(Series.CORRECTED))} image(s), warnings: {self.warnings}>"


def reconstruct(
    raw: str | PathLike[str] | Iterable[Message],
    chain: ChainLike = "rigid",
    *,
    noise: Path | str | None = None,
    group: str | None = None,
    sequence: Path | str | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Reconstruction:
    """Run a chain on a raw file, or on a `Header` followed by `Readouts`.

    `chain` is a shipped name, a YAML or XML file, or the result of `load_chain`, which also takes
    settings. `noise`, `group` and `sequence` are the options of `mocostream replay`.
    Input that cannot give a right image raises `Refusal`.
    """
    chain = chain if isinstance(chain, Chain) else load_chain(chain)
    if isinstance(raw, str | PathLike):
        leaving = run_on_file(chain, Path(raw), noise, group, device, threads, sequence)
        messages = (message for message, _ in leaving)
    elif noise or group or sequence:
        raise Refusal("noise, group and sequence go with a file, not with messages")
    else:
        messages = run_chain(chain, raw, device=device, threads=threads)
    latest = Latest(lambda image: image)
    for message in messages:
        latest.add(message)
    if not latest.images():
        raise Refusal("there are no readouts from which an image can be made")
    return Reconstruction(sorted(latest.images(), key=lambda image: image.key), latest.warnings())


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
