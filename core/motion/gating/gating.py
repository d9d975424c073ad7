"""Where each line of a continuous scan lies in the cycles of breath and heartbeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mocostream.core.motion.gating.signals import BREATHING_HZ, Clock, levels
from mocostream.core.motion.weights import OUTLIER_WEIGHT

LAG_S = 0.15
"""Tissue lags or leads the diaphragm by about this much, which scales the signal's slope."""
CURVATURE = 0.4
"""The part of the motion that is quadratic in the signal is expected to be about this large."""
LEAST_WEIGHT = 1e-3
"""Every frame keeps this weight, so that its misfit can still be measured."""
AT_REST = 0.05
"""Up to this share of a usual breath, the diaphragm is at rest."""
HARMONICS = 4
"""This many harmonics of the cardiac phase describe a heartbeat."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Gating:
    """The scan is cut into frames: runs of lines so close in time that the body hardly moves between them."""

    frames: np.ndarray
    """Each line of the scan, in order, has the number of its frame."""
    seconds: np.ndarray
    """This and the following arrays are (frame,)."""
    weights: np.ndarray
    """They say from 0 to 1 how much each frame counts."""
    states: np.ndarray
    """Frames in which the body lay alike have the same number, and are moved alike."""
    precision: np.ndarray | None = None
    """In recovery this factor joins the weights: it is lower where a state describes a frame less well."""
    breathing: np.ndarray | None = None
    """It is 0 at end-expiration, and about 1 after a usual breath in."""
    slope: np.ndarray | None = None
    """This is the rate of the breathing times `LAG_S`, and tells breathing in from breathing out."""
    cardiac_phase: np.ndarray | None = None
    """It runs from 0 at end-diastole to 1."""
    reference: int | None = None
    """If the scan came sorted into states, each is a frame, and this one is the reference."""
    breathing_source: str = ""
    heartbeat_source: str = ""
    """These say in words where the signals come from."""
    changes: bool = False
    """If so, the centre of k-space changes, though not as in breathing."""
    fault: str = ""
    """If a signal that was asked for could not be had, this sentence says why."""

    @staticmethod
    def of_states(lines: Sequence[int], reference: int) -> "Gating":
        """Describe a scan that came sorted into states, with this many `lines` in each."""
        states = np.arange(len(lines))
        frames, weights = np.repeat(states, lines), np.ones(len(lines))
        return Gating(
            frames=frames, seconds=np.nan * weights, weights=weights, states=states, reference=reference
        )

    def weighted(self, factors: np.ndarray) -> "Gating":
        return replace(self, weights=(self.weights * factors).clip(LEAST_WEIGHT))

    def breathed(self, signal: np.ndarray) -> "Gating":
        """Give a copy with this signal, which may have any scale and offset."""
        rest, depth = levels(signal, self.weights)
        clock, signal = Clock(self.seconds), (signal - rest) / depth
        slope = LAG_S * np.gradient(clock.lowpass(signal, BREATHING_HZ[1])) / clock.step_s
        return replace(self, breathing=signal, slope=slope)

    def corrected(self, change: np.ndarray) -> "Gating":
        """Add (frame, 2) to the breathing and its slope, and keep both 0 at end-expiration."""
        if self.cardiac_phase is not None:  # Or the breathing would take over from the heartbeat.
            change = Clock(self.seconds).lowpass(change, BREATHING_HZ[1])
        breathing, slope = (self.coordinates[:, :2] + change).T
        # What follows the coordinates is the business of the patterns, or the slope could fade away.
        known = self.coordinates[:, :3]
        slope = slope - known @ np.linalg.lstsq(known * self.weights[:, None], change[:, 1] * self.weights)[0]
        breathing = breathing - levels(breathing, self.weights)[0]
        return replace(self, breathing=breathing, slope=slope - np.median(slope[breathing <= AT_REST]))

    @cached_property
    def coordinates(self) -> np.ndarray:
        """Give (frame, pattern) amounts of each pattern of motion, which are 0 in the reference state.

        They are scaled so that the patterns are expected to be about equally large.
        """
        if self.reference is not None:  # Each pattern is the step from one state to the next.
            steps = (
                np.tri(len(self.seconds), len(self.seconds) - 1, -1) / max(len(self.seconds) - 1, 1) ** 0.5
            )
            return steps - steps[self.reference]
        columns = [np.zeros((len(self.seconds), 0))]
        if self.breathing is not None and self.slope is not None:
            columns += [self.breathing, self.slope, CURVATURE * self.breathing * (self.breathing - 1)]
        if self.cardiac_phase is not None:
            for harmonic in range(1, HARMONICS + 1):
                turn = 2 * np.pi * harmonic * self.cardiac_phase
                columns += [0.4 * (np.cos(turn) - 1) / harmonic**1.5, 0.4 * np.sin(turn) / harmonic**1.5]
        return np.column_stack(columns)

    @property
    def outlier_share(self) -> float:
        return float((self.weights < OUTLIER_WEIGHT).mean())

    def heartbeat(self, phases: int) -> np.ndarray:
        """Give the (phase, pattern) coordinates of one beat at end-expiration."""
        rest = None if self.breathing is None else np.zeros(phases)
        steps = np.arange(phases) / phases
        return replace(self, seconds=steps, breathing=rest, slope=rest, cardiac_phase=steps).coordinates

    def grouped(self, labels: np.ndarray) -> "Gating":
        """Give a copy whose states are these groups of frames, numbered from the reference outward."""
        gating = replace(self, states=np.unique(labels, return_inverse=True)[1], precision=None)
        return replace(gating, states=(gating.centres**2).sum(1).argsort().argsort()[gating.states])

    @cached_property
    def centres(self) -> np.ndarray:
        """Give the (state, pattern) mean coordinates."""
        members = (self.states == np.arange(len(self.shares))[:, None]) * self.weights
        return members @ self.coordinates / members.sum(1, keepdims=True)

    @cached_property
    def shares(self) -> np.ndarray:
        """Give each state's share of the weight."""
        return np.bincount(self.states, self.weights) / self.weights.sum()


def clustered(
    points: np.ndarray, weights: np.ndarray, most: int, spread: float = 0, fewest: int = 1
) -> np.ndarray:
    """Label (frame, axis) points by k-means, with as few clusters as leave a root-mean-square `spread`.

    There are between `fewest` and `most` of them, unless the points are too alike to split.
    The cluster that holds the most error is split along its longest axis, so the result is deterministic.
    """
    labels, weights = np.zeros(len(points), int), weights + 1e-6

    def centres() -> np.ndarray:
        members = (labels == np.unique(labels)[:, None]) * weights
        return members @ points / members.sum(1, keepdims=True)

    for count in range(1, most):
        offsets = points - centres()[labels]
        errors = np.bincount(labels, weights * (offsets**2).sum(1))
        if errors.sum() <= (spread**2 * (count >= fewest) + 1e-20) * weights.sum():
            break
        worst = labels == errors.argmax()
        longest = np.linalg.eigh((offsets[worst].T * weights[worst]) @ offsets[worst])[1][:, -1]
        labels = np.where(worst & (offsets @ longest > 0), len(errors), labels)
        for _ in range(4):
            found = centres()
            labels = np.unique((points @ found.T - (found**2).sum(1) / 2).argmax(1), return_inverse=True)[1]
    return labels
