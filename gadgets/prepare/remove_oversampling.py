"""The gadget that crops readouts to the field of view."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, namespace, to_host
from mocostream.core.batching import in_batch
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.grid import Grid
from mocostream.core.trajectories.cropping import crop_readouts
from mocostream.gadgets.base import ShotGadget
from mocostream.gadgets.messages import Shot


class RemoveOversampling(ShotGadget):
    """Crop the readouts of blades and Cartesian scans to the field of view.

    Other shots pass unchanged: a spoke that was cropped would no longer agree with the others.
    """

    precedes = ("maps", "combined blades", "poses", "images")

    def process(self, shot: Shot) -> Shot:
        return _crop_blade(shot) if shot.blade else _crop_cartesian(shot)


def _crop_blade(shot: Shot) -> Shot:
    assert shot.blade
    (lines, samples), (across, along) = shot.blade.grid.shape, shot.blade.grid.fov_mm
    kept = round(samples * shot.view.grid.fov_mm[-1] / along)
    if kept >= samples:
        return shot
    blade = replace(shot.blade, grid=Grid((lines, kept), (across, along * kept / samples)))
    data, measured = in_batch(crop_readouts, shot.data, shot.measured, kept=kept)
    noise = shot.noise * (kept / samples) ** 0.5
    return replace(
        shot, data=data, measured=measured, k=_positions(blade, namespace(data)), noise=noise, blade=blade
    )


@lru_cache(maxsize=64)
def _positions(blade: BladeGeometry, xp: Any) -> Array:
    """The slices of a blade share this array."""
    return xp.asarray(blade.k())


def _crop_cartesian(shot: Shot) -> Shot:
    xp, k, grid = namespace(shot.k), shot.k, shot.view.grid
    kept, fov = grid.shape[-1], grid.fov_mm[-1]
    step = float(k[0, 1, 0] - k[0, 0, 0])
    parallel = float(abs(k - k[:, :1])[..., 1:].max()) * fov < 0.01
    if not (parallel and 0.05 < step * fov < 0.99 and float(abs(k - k[:1])[..., 0].max()) < 0.01 * step):
        return shot
    samples = round(kept / (step * fov))
    places = to_host(k[0, :, 0]) * (fov * samples / kept) + samples // 2
    first = round(float(places[0]))
    if (
        first < 0
        or first + len(places) > samples
        or abs(places - first - np.arange(len(places))).max() > 0.01
    ):
        return shot
    margins = (first, samples - first - len(places))
    data, measured = in_batch(
        crop_readouts,
        xp.pad(shot.data, ((0, 0), (0, 0), margins)),
        xp.pad(shot.measured, ((0, 0), margins)),
        kept=kept,
    )
    k = xp.repeat(k[:, :1], kept, 1)
    k[..., 0] = (xp.arange(kept, dtype=xp.float32) - kept // 2) / fov
    noise = shot.noise * (kept / samples) ** 0.5
    timing = replace(shot.timing, readout_s=shot.timing.readout_s * samples / len(places))
    return replace(shot, data=data, measured=measured, k=k, noise=noise, timing=timing)
