"""Faults of the hardware are mended in one image's samples, and named."""

from collections.abc import Iterator

import numpy as np

from mocostream.core.arrays import energy
from mocostream.core.faults import coils
from mocostream.core.faults.spikes import fill_spikes, find_garbage, find_spikes, power
from mocostream.core.trajectories.resampling import DENSEST_GAPS
from mocostream.gadgets.sorting.samples import DraftShot

EXAMPLES = 8
"""This many shots from before a coil fails teach how to infer it. They cover enough directions."""
MOST_PASSES = 5
"""A huge spike hides those beside it, so the search is repeated this often at most."""


class Mender:
    def __init__(self, colouring: np.ndarray, fov: np.ndarray) -> None:
        self.colouring = colouring
        """It has zeros for coils that are left out of the whole image."""
        self._received, self._fov = colouring, fov.astype(np.float32)
        self._noise = energy(colouring / abs(colouring).max(), 1).clip(1e-30)
        self._signal, self._energy = np.zeros((2, len(colouring)))
        self._lost = np.zeros(len(colouring), bool)
        self._projection: np.ndarray | None = None
        self._examples: list[coils.Example] = []
        self._shots = self._spikes = self._garbage = 0

    def remove_spikes(self, samples: DraftShot) -> None:
        """Mend the samples in place, and set their `powers`."""
        data = samples.data
        samples.powers = power(data)
        if len(garbage := find_garbage(samples.powers)):
            self._garbage += len(garbage)
            data[:, garbage] = samples.measured[garbage] = samples.powers[garbage] = 0
        for _ in range(MOST_PASSES):
            if not len(spikes := find_spikes(data, samples.powers, samples.k, self._fov, self._spikes > 0)):
                return
            self._spikes += len(spikes)
            samples.measured[tuple(fill_spikes(data, spikes, samples.k, self._fov).T)] = 0
            samples.powers[spikes[:, 0]] = power(data[:, spikes[:, 0]])

    def check_coils(self, shots: list[DraftShot]) -> Iterator[str]:
        """Mend shots that leave together, in place, and name each coil when it is found to have failed."""
        shots = [samples for samples in shots if samples.has_signal]
        if len(self._lost) < 2 or not shots:
            return
        dead, failing = self._failures(shots)
        if (found := (dead | failing) & ~self._lost).any() and not (found | self._lost).all():
            self._lost |= found
            whole = not self._shots or not failing[found].any()
            if whole:
                self._projection, self.colouring = coils.without_coils(self._received, self._lost)
            remedy = (
                "it is left out" if whole else f"from shot {self._shots} on it is inferred from the others"
            )
            for coil in np.flatnonzero(found):
                yield f"coil {coil} {'gives no signal' if dead[coil] else 'fails during the scan'}: {remedy}"
        for samples in shots:
            self._make_up(samples)
        self._shots += len(shots)

    def summary(self) -> Iterator[str]:
        if self._spikes:
            yield f"left out {self._spikes} sample(s) with a spike, from a spark or a corrupt file"
        if self._garbage:
            yield f"left out {self._garbage} readout(s) that a burst of spikes or a corrupt file has drowned"

    def _failures(self, shots: list[DraftShot]) -> tuple[np.ndarray, np.ndarray]:
        rows = [np.flatnonzero(samples.measured.any(1)) for samples in shots]
        windows = [coils.echo_window(samples.powers[some]) for samples, some in zip(shots, rows, strict=True)]
        in_time = np.argsort(
            np.concatenate([samples.times[some, 1] for samples, some in zip(shots, rows, strict=True)])
        )

        def energies(side: int) -> np.ndarray:
            parts = (
                samples.data[:, some, pair[side]]
                for samples, some, pair in zip(shots, rows, windows, strict=True)
            )
            return np.hstack([energy(coils.as_received(part, self._received), 2) for part in parts]).T[
                in_time
            ]

        centre = energies(0)
        if coils.keep_their_shares(centre, self._energy):
            return np.zeros(len(self._lost), bool), np.zeros(len(self._lost), bool)
        echoes = coils.Echoes(centre, energies(1))
        failures = coils.failed_coils(echoes, self._signal, self._noise)
        self._energy += centre.sum(0)
        self._signal += (centre - echoes.end).sum(0)
        return failures

    def _make_up(self, samples: DraftShot) -> None:
        if len(self._examples) == EXAMPLES and not self._lost.any():
            return
        unaliased = samples.blade if samples.measured.any(1).mean() > 1 - DENSEST_GAPS else None
        inferred = self._lost & self.colouring.any(1)
        if inferred.any():
            examples = [(coils.as_received(data, self.colouring), blade) for data, blade in self._examples]
            received = coils.as_received(samples.data, self.colouring)
            error = coils.infer_coils(examples, (received, unaliased), inferred) - received[inferred]
            whitening = np.linalg.inv(self._received / abs(self.colouring).max())
            samples.data += np.tensordot(whitening[:, inferred], error * (samples.powers > 0), 1)
        elif len(self._examples) < EXAMPLES:
            self._examples.append((samples.data[..., coils.echo_window(samples.powers)[0]].copy(), unaliased))
        if self._projection is not None:
            samples.data = np.tensordot(self._projection, samples.data, 1)
