"""The shots of one image as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.errors import Refusal
from mocostream.core.fourier import centred
from mocostream.core.poses import undo_poses
from mocostream.gadgets.messages import Motion, Shot


def blade_of(shot: Shot, gadget: str) -> BladeGeometry:
    if shot.blade is None:
        raise Refusal(f"{gadget} needs PROPELLER blades, which this scan does not have; try the sense chain")
    return shot.blade


def pooled_noise(shots: Sequence[Shot]) -> float:
    return float(np.sqrt(np.mean([shot.noise**2 for shot in shots])))


def no_motion(shots: Sequence[Shot]) -> Motion:
    return Motion(key=shots[0].key, poses=np.zeros((len(shots), 3)), weights=np.ones(len(shots)))


def reference_shot(weights: np.ndarray, stray_weight: float, wanted: int | None) -> int:
    """The wanted shot, once it has come; by default the first that weighs more than a stray one."""
    reference = int(np.argmax(weights > stray_weight)) if wanted is None else wanted
    return reference if reference < len(weights) else 0


@dataclass(frozen=True)
class Stack:
    """Smaller shots are padded about their centre with samples of no trust."""

    k: Array
    """(shot, line, sample, axis)"""
    data: Array
    """(channel, shot, line, sample)"""
    trust: Array
    """(shot, line, sample)"""
    noise: float

    @staticmethod
    def of(shots: Sequence[Shot]) -> "Stack":
        xp = namespace(shots[0].data)
        shape = tuple(np.max([shot.measured.shape for shot in shots], 0).tolist())

        def stacked(arrays: list[Array], axis: int, size: tuple[int, ...]) -> Array:
            return xp.stack([a if a.shape[-len(size) :] == size else centred(a, size) for a in arrays], axis)

        return Stack(
            stacked([shot.k for shot in shots], 0, (*shape, shots[0].k.shape[-1])),
            stacked([shot.data for shot in shots], 1, shape),
            stacked([shot.measured for shot in shots], 0, shape),
            pooled_noise(shots),
        )

    def levelled(self, motion: Motion | None) -> "Stack":
        """With the gains of the lines divided out."""
        if motion is None or motion.gains is None:
            return self
        return replace(
            self, data=self.data / namespace(self.data).asarray(motion.gains[..., None], np.float32)
        )

    def at_rest(self, motion: Motion) -> "Stack":
        """As if the object had kept its reference pose, each shot trusted by its weight."""
        k, data = undo_poses(self.k, self.data, motion.poses)
        weights = namespace(k).asarray(motion.weights[:, None, None], np.float32)
        return Stack(k, data, self.trust * weights, self.noise)
