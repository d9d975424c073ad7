"""Gradient delays of radial spokes: where two spokes cross, every coil must read the same on both.

The model is that of RING (Rosenzweig et al., 2019): a spoke along the unit vector n is displaced by S n,
with one symmetric matrix S. Eddy currents also give it the phase p.n (Moussavi et al., 2014). Here S is
searched for directly, with the best p for each, which also works with a single coil.
"""

from itertools import product

import numpy as np

from mocostream.core.arrays import energy, phasor, ratio

REACH = 8
"""A crossing is looked for within this many samples of the nominal centre."""
FINENESS = 16
MOST_SPOKES = 128


def spoke_delay(
    data: np.ndarray, directions: np.ndarray, centres: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Give S (2, 2) in samples and p (2,) in radians, or None if none make the crossings agree much better.

    `data` is (coil, spoke, sample), `directions` (spoke, 2) unit vectors, and `centres` (spoke,) the
    fractional index of the sample that should lie at k = 0. All are on the host.
    """
    chosen = np.unique(np.linspace(0, len(centres) - 1, MOST_SPOKES).astype(int))
    directions, echoes = directions[chosen], _echoes(data[:, chosen], centres[chosen])
    sines = np.outer(directions[:, 0], directions[:, 1])
    sines -= sines.T
    one = np.repeat(np.arange(len(chosen)), min(4, len(chosen)))
    other = np.argsort(-abs(sines), 1)[:, :4].ravel()
    one, other = (side[abs(sines[one, other]) > 0.5] for side in (one, other))
    if len(one) < 12:
        return None
    solutions = np.linalg.inv(np.stack([directions[one], -directions[other]], -1))
    differences = directions[other] - directions[one]
    phase_fit = np.linalg.pinv(differences, 0.1).T

    def disagreement(delays: np.ndarray, with_phase: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Give that of each (xx, yy, xy) in `delays`, and the phase that goes with each."""
        apart = differences @ delays[:, [[0, 2], [2, 1]]]
        places = (np.einsum("pab,dpb->adp", solutions, apart) + REACH).clip(0, 2 * REACH - 1e-6) * FINENESS
        below, share = places.astype(int), (places % 1).astype(np.float32)[..., None]
        spokes = np.stack([one, other])[:, None]
        left, right = echoes[spokes, below] * (1 - share) + echoes[spokes, below + 1] * share
        phases = np.angle((right * left.conj()).sum(-1)) @ phase_fit * with_phase
        left = left * phasor(phases @ differences.T)[..., None]
        return ratio(energy(left - right, (1, 2)), energy(left + right, (1, 2))), phases

    trials = np.outer(np.linspace(-0.6 * REACH, 0.6 * REACH, 49), (1, 1, 0))
    best, moves = trials[disagreement(trials)[0].argmin()], np.array(list(product((0, -1, 1), repeat=3)))
    for length in np.geomspace(0.5, 0.003, 24):
        # Near the optimum the three delays hardly interact, so they move one at a time.
        trials = best + length * (moves if length > 0.2 else moves[abs(moves).sum(1) <= 1])
        best = trials[disagreement(trials)[0].argmin()]
    (after, phases), (before, _) = disagreement(best[None]), disagreement(0 * best[None], with_phase=False)
    return (best[[[0, 2], [2, 1]]], phases[0]) if after[0] < 0.5 * before[0] else None


def _echoes(data: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Give (spoke, place, coil) sinc-interpolated samples within `REACH` of each centre."""
    offsets = np.arange(-REACH * FINENESS, REACH * FINENESS + 1) / FINENESS
    taps = np.rint(centres).astype(int)[:, None] + np.arange(-4 * REACH, 4 * REACH + 1)
    inside = (taps >= 0) & (taps < data.shape[-1])
    near = np.take_along_axis(data, (taps * inside)[None], 2) * inside
    distances, alike = np.unique((centres[:, None] - taps).round(3), axis=0, return_inverse=True)
    kernels = np.sinc((distances[:, None] + offsets[:, None]).astype(np.float32))
    return (
        kernels[alike] @ np.ascontiguousarray(near.transpose(1, 2, 0), np.complex64).view(np.float32)
    ).view(np.complex64)
