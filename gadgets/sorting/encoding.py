"""What the XML header says about one encoding."""

from dataclasses import dataclass
from math import isfinite, prod
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.mrd.header import Header
from mocostream.gadgets.mrd.records import LINE, PARTITION

ASK_FOR_SCALE = "set accumulate_shots.trajectory_scale to the cycles per metre in one unit of the trajectory"
PROTON_HZ_PER_T = 42.577e6


class Limit(NamedTuple):
    """The range of a counter. Producers often leave it out or write a placeholder."""

    first: int = 0
    last: int = 0
    centre: int = 0

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    def holds(self, values: np.ndarray) -> bool:
        """Whether this is a real range, and `values` stay within it."""
        return bool(self.size > 1 and self.first <= values.min() and values.max() <= self.last)


class Space(NamedTuple):
    """Matrix and field of view in mm, each (3,) in the order x, y, z."""

    matrix: np.ndarray
    fov: np.ndarray


@dataclass(frozen=True)
class HeaderEncoding:
    encoded: Space
    recon: Space
    ranges: dict[str, Limit]
    trajectory: str
    acceleration: tuple[int, int]
    """Across lines and across partitions."""
    separate_calibration: bool
    """Whether calibration lines come from a scan of their own, which may have another contrast."""
    repetition_s: float
    """This is TR, or 0 if the header does not give it."""
    larmor_hz: float

    @property
    def axes(self) -> int:
        return 3 if self.encoded.matrix[2] > 1 else 2

    @property
    def output(self) -> Grid:
        return checked_grid(self.recon.matrix[: self.axes], self.recon.fov[: self.axes])

    def limit(self, counter: str) -> Limit:
        return self.ranges.get(counter, Limit())

    def check_reach(self, reach: float) -> None:
        """Refuse samples whose largest |k|, in cycles/mm, cannot be that of this encoding."""
        edge = max((space.matrix / space.fov).max() for space in (self.encoded, self.recon)) / 2
        if reach > 3 * edge:
            raise Refusal(
                f"samples lie {reach / edge:.3g} times beyond the header's resolution: {ASK_FOR_SCALE}"
            )

    def middle(self, counter: str) -> int:
        """The value of a Cartesian scan's line or partition counter at k = 0."""
        limit = self.limit(counter)
        if limit.size == 1:
            return int(self.encoded.matrix[1 + (LINE, PARTITION).index(counter)]) // 2
        return limit.centre if limit.first < limit.centre <= limit.last else limit.first + limit.size // 2


def checked_grid(matrix: np.ndarray, fov: np.ndarray) -> Grid:
    """The grid of sizes that are given in the order x, y[, z], if it is within the limits."""
    shape = tuple(max(1, round(float(size))) for size in matrix[::-1])
    if max(shape) > limits.MATRIX or prod(shape) > limits.VOXELS:
        raise Refusal(
            f"a matrix of {' x '.join(map(str, shape[::-1]))} is beyond the limit of {limits.MATRIX} "
            f"pixels along an axis and {limits.VOXELS} in all"
        )
    return Grid(shape, tuple(float(length) for length in fov[::-1]))


def read_encoding(header: Header, index: int) -> HeaderEncoding:
    elements = header.root.findall("encoding")
    if index >= len(elements):
        raise Refusal(f"readouts refer to encoding {index}, but the header describes {len(elements)}")
    element = elements[index]
    encoded = _space(element, "encodedSpace" if element.find("encodedSpace") is not None else "reconSpace")
    recon = _space(element, "reconSpace") if element.find("reconSpace") is not None else encoded
    checked_grid(*recon)
    checked_grid(encoded.matrix / (4, 2, 1), encoded.fov)  # leaves room for oversampling
    ranges = {}
    for entry in element.iterfind("encodingLimits/*"):
        first, last, centre = (int(number(entry, tag, 0)) for tag in ("minimum", "maximum", "center"))
        if 0 <= first <= last < 2**16:
            ranges[entry.tag.replace("encoding_step", "encode_step")] = Limit(first, last, centre)
    lines, partitions = (
        max(1, int(number(element, f"parallelImaging/accelerationFactor/kspace_encoding_step_{step}", 1)))
        for step in (1, 2)
    )
    mode = element.findtext("parallelImaging/calibrationMode", "").strip()
    trajectory = element.findtext("trajectory", "").strip().lower() or "cartesian"
    return HeaderEncoding(
        encoded=encoded,
        recon=recon,
        ranges=ranges,
        trajectory=trajectory,
        acceleration=(lines, partitions),
        separate_calibration=mode in ("separate", "external"),
        repetition_s=max(0, number(header.root, "sequenceParameters/TR", 0)) / 1000,
        larmor_hz=_larmor_hz(header),
    )


def _larmor_hz(header: Header) -> float:
    """Producers that leave the frequency out, or write it in MHz, often state the field."""
    stated = number(header.root, "experimentalConditions/H1resonanceFrequency_Hz", 0)
    field_t = number(header.root, "acquisitionSystemInformation/systemFieldStrength_T", 0)
    return stated if stated > 1e4 else max(0, field_t * PROTON_HZ_PER_T or stated * 1e6)


def number(element: Element, path: str, default: float) -> float:
    """The number at `path`, or `default` where there is none."""
    try:
        value = float(element.findtext(path, ""))
    except ValueError:
        return default
    return value if isfinite(value) else default


def _space(element: Element, name: str) -> Space:
    matrix, fov = (
        np.array([number(element, f"{name}/{part}/{axis}", 0) for axis in "xyz"])
        for part in ("matrixSize", "fieldOfView_mm")
    )
    matrix[2], fov[2] = max(matrix[2], 1), fov[2] if fov[2] > 0 or matrix[2] > 1 else 1
    if matrix.min() < 1 or not 1e-3 < fov.min() <= fov.max() < 1e5:
        raise Refusal(f"the header's {name} lacks a usable matrixSize or fieldOfView_mm")
    return Space(matrix.round(), fov)
