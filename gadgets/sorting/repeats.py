"""Readouts that repeat a place in k-space are averages, unless they are echoes that lack their counter."""

from collections.abc import Sequence

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.faults.averages import align_averages
from mocostream.gadgets.messages import Key
from mocostream.gadgets.sorting.encoding import HeaderEncoding
from mocostream.gadgets.sorting.samples import DraftShot

UNEQUAL_ENERGY = 1.25
"""Averages differ in energy by less than this, also if the patient moves between them."""
MOST_AVERAGES = 64
"""Lines that come more often than this are frames of a series, whose phase is left alone."""


def check_repeats(key: Key, encoding: HeaderEncoding, ratios: Sequence[float]) -> None:
    """Refuse repeats with equal counters, given the energy of each over that of the first."""
    unlisted = encoding.echo_times > max(1, encoding.limit("contrast").size) and not key.contrast
    if unlisted or abs(np.median(np.log(ratios))) > np.log(UNEQUAL_ENERGY):
        sign = (
            f"the header lists {encoding.echo_times} echo times" if unlisted else "they differ in brightness"
        )
        raise Refusal(
            f"the readouts of {key} are repeated with the same counters, and {sign}: echoes need the counter "
            "contrast, and averages the counter average"
        )


def combine_averages(
    key: Key, encoding: HeaderEncoding, samples: DraftShot, averages: np.ndarray, cartesian: bool
) -> None:
    """Bring the averages among a shot's lines into phase, in place. `averages` is each line's counter."""
    rows = np.flatnonzero(samples.measured.any(1))
    fov = encoding.recon.fov[: encoding.axes].astype(np.float32)
    marks = np.rint(50 * fov * samples.k[rows[:, None], [0, samples.k.shape[1] // 2, -1]]).reshape(
        len(rows), -1
    )
    places = np.column_stack([marks, averages[rows]]).astype(np.int32)
    _, place, counts = np.unique(places.view(f"V{places[0].nbytes}").ravel(), False, True, True)
    turns = np.zeros(len(rows), int)
    if (counts > 1).mean() > 0.9:
        order = np.argsort(place, kind="stable")
        turns[order] = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
        energies, firsts = samples.powers[rows].sum(1, float), np.zeros(len(counts))
        firsts[place[turns == 0]] = energies[turns == 0]
        ratios = np.bincount(turns, energies) / np.bincount(turns, firsts[place])
        check_repeats(key, encoding, ratios[1:].tolist())
    groups = np.full(len(averages), -1)
    groups[rows] = np.unique(averages[rows] * len(rows) + turns, return_inverse=True)[1]
    if 0 < groups.max() < MOST_AVERAGES:
        line_step = float(fov[1] / encoding.encoded.fov[1]) if cartesian else None
        align_averages(samples.data, samples.k * fov, groups, line_step)
