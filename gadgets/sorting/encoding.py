"""This is what the XML header says about one encoding."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.mrd.header import Header, number
from mocostream.gadgets.mrd.records import COUNTER_NAMES, LINE, PARTITION, counter
from mocostream.gadgets.sorting.conventions import Conventions
from mocostream.gadgets.sorting.unsupported import check_header

ASK_FOR_SCALE = "set accumulate_shots.trajectory_scale to the cycles per metre in one unit of the trajectory"
PROTON_HZ_PER_T = 42.577e6
SMALLEST_FOV_MM = 1.5
"""Microscopy coils see more than this, and no bore is as many metres wide, even with oversampling."""


class Limit(NamedTuple):
    """This is the range of a counter. Producers often leave it out or write a placeholder."""

    first: int = 0
    last: int = 0
    centre: int = 0

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    def holds(self, values: np.ndarray) -> bool:
        """Tell whether this is a real range, and `values` stay within it."""
        return bool(self.size > 1 and self.first <= values.min() and values.max() <= self.last)


class Space(NamedTuple):
    """The matrix and the field of view in mm are each (3,) in the order x, y, z."""

    matrix: np.ndarray
    fov: np.ndarray


@dataclass(frozen=True)
class HeaderEncoding:
    encoded: Space
    recon: Space
    ranges: dict[str, Limit]
    trajectory: str
    acceleration: tuple[int, int]
    """It applies across lines and across partitions."""
    separate_calibration: bool
    """If so, calibration lines come from a scan of their own, which may have another contrast."""
    repetition_s: float
    """This is TR, or 0 if the header does not give it."""
    larmor_hz: float
    echo_times: int
    """The header lists this many."""
    readout_oversampling: float | None
    """It is set if the user has stated it."""
    weightings: tuple[str, int] | None
    """This counter numbers diffusion weightings, and becomes part of `set`, which had this many values."""

    @property
    def axes(self) -> int:
        return 3 if self.encoded.matrix[2] > 1 else 2

    @property
    def output(self) -> Grid:
        return checked_grid(self.recon.matrix[: self.axes], self.recon.fov[: self.axes])

    def limit(self, name: str) -> Limit:
        return self.ranges.get(name, Limit())

    def move_weightings(self, heads: np.ndarray) -> None:
        """Renumber readouts in place, so that each diffusion weighting is a `set` of its own."""
        if self.weightings:
            name, sets = self.weightings
            moved = counter(heads, "set") + sets * counter(heads, name)
            if counter(heads, "set").max() >= sets or moved.max() >= 2**16:
                raise Refusal(f"{name} counts diffusion weightings, and set exceeds its limit in the header")
            heads["idx"]["set"] = moved
            (heads["idx"]["user"][:, int(name[-1])] if name.startswith("user") else heads["idx"][name])[:] = 0

    def check_reach(self, reach: float) -> None:
        """Refuse samples whose largest |k|, in cycles/mm, cannot be that of this encoding."""
        edge = max((space.matrix / space.fov).max() for space in (self.encoded, self.recon)) / 2
        if reach > 3 * edge:  # the corner of a cube lies at 1.7 times the edge
            raise Refusal(
                f"samples lie {reach / edge:.3g} times beyond the header's resolution: {ASK_FOR_SCALE}"
            )

    def middle(self, name: str) -> int:
        """Give the value of a Cartesian scan's line or partition counter at k = 0."""
        limit = self.limit(name)
        if limit.size == 1:
            return int(self.encoded.matrix[1 + (LINE, PARTITION).index(name)]) // 2
        return limit.centre if limit.first < limit.centre <= limit.last else limit.first + limit.size // 2


def checked_grid(matrix: np.ndarray, fov: np.ndarray) -> Grid:
    """Make the grid of sizes that are given in the order x, y[, z], if it is within the limits."""
    shape = tuple(max(1, round(float(size))) for size in matrix[::-1])
    if max(shape) > limits.MATRIX or prod(shape) > limits.VOXELS:
        raise Refusal(
            f"a matrix of {' x '.join(map(str, shape[::-1]))} is beyond the limit of {limits.MATRIX} "
            f"pixels along an axis and {limits.VOXELS} in all"
        )
    return Grid(shape, tuple(float(length) for length in fov[::-1]))


def read_encoding(header: Header, index: int, conventions: Conventions) -> HeaderEncoding:
    elements = header.root.findall("encoding")
    if index >= len(elements):
        raise Refusal(f"readouts refer to encoding {index}, but the header describes {len(elements)}")
    element = elements[index]
    check_header(header, element)
    encoded = _space(element, "encodedSpace" if element.find("encodedSpace") is not None else "reconSpace")
    recon = _space(element, "reconSpace") if element.find("reconSpace") is not None else encoded
    trajectory = element.findtext("trajectory", "").strip().lower() or "cartesian"
    ranges, cartesian = {}, trajectory == "cartesian"
    for entry in element.iterfind("encodingLimits/*"):
        first, last, centre = (int(number(entry, tag, 0)) for tag in ("minimum", "maximum", "center"))
        if 0 <= first <= last < 2**16:
            ranges[entry.tag.replace("encoding_step", "encode_step")] = Limit(first, last, centre)
    # Converters write two partitions, or more, for scans that have none.
    one_partition = ranges.get(PARTITION, Limit()).size == 1
    if one_partition and (
        encoded.matrix[2] == 2 or (recon.matrix[2] == 1 and PARTITION in ranges and cartesian)
    ):
        encoded.matrix[2] = recon.matrix[2] = 1
    checked_grid(*recon)
    checked_grid(encoded.matrix / (4, 2, 1), encoded.fov)  # leaves room for oversampling
    weightings = _weighting_counter(header, conventions)
    sets = ranges.get("set", Limit()).last + 1
    if weightings:
        ranges["set"] = Limit(0, sets * (ranges.pop(weightings, Limit()).last + 1) - 1)
    lines, partitions = (
        max(1, int(number(element, f"parallelImaging/accelerationFactor/kspace_encoding_step_{step}", 1)))
        for step in (1, 2)
    )
    mode = element.findtext("parallelImaging/calibrationMode", "").strip()
    return HeaderEncoding(
        encoded=encoded,
        recon=recon,
        ranges=ranges,
        trajectory=trajectory,
        acceleration=(conventions.line_step or lines, partitions),
        separate_calibration=mode in ("separate", "external"),
        repetition_s=max(0, number(header.root, "sequenceParameters/TR", 0)) / 1000,
        larmor_hz=_larmor_hz(header),
        echo_times=len({entry.text for entry in header.root.iterfind("sequenceParameters/TE")}),
        readout_oversampling=conventions.readout_oversampling,
        weightings=(weightings, sets) if weightings else None,
    )


def _weighting_counter(header: Header, conventions: Conventions) -> str | None:
    """Name the counter of diffusion weightings, if it would not keep them in images of their own."""
    name = header.text("sequenceParameters/diffusionDimension")
    merged = {"state": ("phase",), "continuous": ("phase", "repetition")}.get(conventions.shot, ())
    kept_apart = name in ("slice", "contrast", "set", "phase", "repetition") and name not in merged
    if name and name not in COUNTER_NAMES[2:]:
        raise Refusal(f"the header's diffusionDimension, {name[:40]!r}, is no counter")
    return None if kept_apart else name or None


def _larmor_hz(header: Header) -> float:
    """Producers that leave the frequency out, or write it in MHz, often state the field."""
    stated = number(header.root, "experimentalConditions/H1resonanceFrequency_Hz", 0)
    field_t = number(header.root, "acquisitionSystemInformation/systemFieldStrength_T", 0)
    return stated if stated > 1e4 else max(0, field_t * PROTON_HZ_PER_T or stated * 1e6)


def _space(element: Element, name: str) -> Space:
    matrix, fov = (
        np.array([number(element, f"{name}/{part}/{axis}", 0) for axis in "xyz"])
        for part in ("matrixSize", "fieldOfView_mm")
    )
    matrix[2], fov[2] = max(matrix[2], 1), fov[2] if fov[2] > 0 or matrix[2] > 1 else 1
    if matrix.min() < 1 or not 1e-4 < fov.min() <= fov.max() < 1e5:
        raise Refusal(f"the header's {name} lacks a usable matrixSize or fieldOfView_mm")
    if fov[:2].max() < SMALLEST_FOV_MM:
        raise Refusal(
            f"the header's {name} has a field of view of {fov[0]:g} x {fov[1]:g} mm: it seems to be in "
            "metres, and fieldOfView_mm must be in millimetres"
        )
    return Space(matrix.round(), fov)
