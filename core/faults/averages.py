"""Averages whose phases have drifted apart would cancel, or leave ghosts. They are turned into phase here."""

import numpy as np

from mocostream.core.arrays import energy, ratio

CENTRE_CYCLES = 12
"""Samples within this many cycles per field of view of k = 0 carry the phase."""
CELLS_PER_CYCLE = 4
"""Samples in one such cell count as the same point of k-space."""
LEAST_PHASE = 0.1
"""Averages of the same points that differ by fewer radians lose about a thousandth of their signal."""
EDGE_WIDTHS = (0.03, 0.1, 0.2)
"""These shares of the field of view, at each edge, are tried in turn as places where only ghosts lie."""


def align_averages(data: np.ndarray, cycles: np.ndarray, groups: np.ndarray, line_step: float | None) -> None:
    """Give all averages of (coil, line, sample) data the phase of the first, in place.

    `cycles` is k (line, sample, axis) per field of view, and `groups` (line,) numbers the averages from 0,
    with -1 for other lines. `line_step` is set for Cartesian lines, which lie that many cycles apart.
    """
    count = groups.max() + 1
    spectra = _central_spectra(data, cycles, groups)
    seen = np.count_nonzero(spectra, 1) > 0
    leaders = np.arange(count)
    for group in range(1, count):
        for other in np.unique(leaders[:group]):
            first, second = (spectra[index][:, seen[group] & seen[other]] for index in (other, group))
            if energy(second) > 0.2 * energy(spectra[group]):
                leaders[group], product = other, np.vdot(second, first)
                if abs(np.angle(product)) > LEAST_PHASE:
                    data[:, groups == group] *= np.complex64(product / abs(product))
                if line_step and abs(product) ** 2 < 0.95 * energy(first) * energy(second):
                    _match_phase_map(data, cycles[:, 0, 1:] / line_step, groups == other, groups == group)
                break
    if line_step and leaders.any():
        _remove_ghosts(data, cycles, np.where(groups < 0, -1, leaders[groups]), line_step)


def _central_spectra(data: np.ndarray, cycles: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Average each group's samples in the cells about k = 0, to (group, coil, cell)."""
    lines, samples = np.nonzero((abs(cycles) < CENTRE_CYCLES).all(-1) & (groups[:, None] >= 0))
    places = np.rint(cycles[lines, samples] * CELLS_PER_CYCLE).astype(int)
    names, cells = np.unique(places @ 256 ** np.arange(places.shape[1]), return_inverse=True)
    shape, values = (groups.max() + 1, len(names)), data[:, lines, samples].T
    sums, counts = np.zeros((*shape, len(data)), np.complex64), np.zeros(shape, np.float32)
    np.add.at(sums, (groups[lines], cells), values)
    np.add.at(counts, (groups[lines], cells), values.any(1))
    return ratio(sums, counts[..., None]).swapaxes(1, 2)


def _match_phase_map(data: np.ndarray, places: np.ndarray, reference: np.ndarray, moved: np.ndarray) -> None:
    """Remove the smooth phase, as from diffusion, by which one gapless 2D average differs from another."""
    first, second = (np.flatnonzero(rows)[np.argsort(places[rows, 0])] for rows in (reference, moved))
    unbroken = len(first) == len(second) and np.allclose(np.diff(places[first, 0]), 1, atol=0.01)
    if places.shape[1] > 1 or not (unbroken and np.allclose(places[first], places[second], atol=0.01)):
        return
    images = np.fft.ifft2(data[:, second])
    difference = np.fft.fft2((np.fft.ifft2(data[:, first]) * images.conj()).sum(0))
    offsets = np.meshgrid(*(np.fft.fftfreq(size, 1 / size) for size in difference.shape), indexing="ij")
    smooth = np.fft.ifft2(difference * np.exp(-((np.hypot(*offsets) / (2 * CENTRE_CYCLES)) ** 2)))
    data[:, second] = np.fft.fft2(images * np.exp(1j * np.angle(smooth))) * (data[:, second] != 0)


def _remove_ghosts(data: np.ndarray, cycles: np.ndarray, groups: np.ndarray, line_step: float) -> None:
    """Find the phases of averages on different lines that leave the edges of the field of view empty.

    They minimise |sum_g u_g e_g|^2, where e_g is the image of group g at the edge: u is an eigenvector.
    """
    steps, reach = cycles[:, 0, 1] / line_step, 3 * CENTRE_CYCLES
    rows = np.flatnonzero((groups >= 0) & (abs(steps) < reach) & (abs(cycles[:, 0, 2:]) < 0.1).all(1))
    names, members = np.unique(groups[rows], return_inverse=True)
    if len(names) < 2:
        return
    _, repeats, counts = np.unique(steps[rows].round(), return_inverse=True, return_counts=True)
    taper = np.cos(np.pi / 2 * steps[rows] / min(reach, abs(steps[rows]).max() + 1)) ** 2 / counts[repeats]
    lines = data[:, rows][..., abs(cycles[rows[0], :, 0]) < reach].swapaxes(0, 1).reshape(len(rows), -1)
    for width in EDGE_WIDTHS:
        waves = np.exp(2j * np.pi * np.outer(0.5 + np.linspace(-width, width, 17), steps[rows])) * taper
        edges = np.stack([((waves * (members == index)) @ lines).ravel() for index in range(len(names))])
        form = edges.conj() @ edges.T
        phases = np.angle(np.linalg.eigh(form)[1][:, 0])
        turns = np.exp(1j * (phases - phases[0]))
        # Phases that only move the image may come from tissue on both sides of an empty middle.
        shifts_only = width > EDGE_WIDTHS[0] and abs(np.angle(turns ** len(names))).max() < LEAST_PHASE
        if (turns.conj() @ form @ turns).real < 0.1 * form.sum().real and not shifts_only:
            for name, turn in zip(names, turns, strict=True):
                data[:, groups == name] *= np.complex64(turn)
            return
        if np.trace(form).real > 0.05 * len(waves) * energy(lines * taper[:, None]):
            return  # tissue lay in this band or in its ghost's, and has decided
