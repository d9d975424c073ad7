"""The gadget that crops readouts to the field of view."""

from dataclasses import replace

import numpy as np

from mocostream.core.arrays import Array, namespace, scipy_module, to_host
from mocostream.core.grid import Grid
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
    data, measured = _cropped(shot.data, shot.measured, kept)
    noise = shot.noise * (kept / samples) ** 0.5
    return replace(shot, data=data, measured=measured, k=blade.k(namespace(data)), noise=noise, blade=blade)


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
    data, measured = _cropped(
        xp.pad(shot.data, ((0, 0), (0, 0), margins)), xp.pad(shot.measured, ((0, 0), margins)), kept
    )
    k = xp.repeat(k[:, :1], kept, 1)
    k[..., 0] = (xp.arange(kept, dtype=xp.float32) - kept // 2) / fov
    noise = shot.noise * (kept / samples) ** 0.5
    timing = replace(shot.timing, readout_s=shot.timing.readout_s * samples / len(places))
    return replace(shot, data=data, measured=measured, k=k, noise=noise, timing=timing)


def _cropped(data: Array, measured: Array, kept: int) -> tuple[Array, Array]:
    """Centred readouts (channel, line, sample) and their mask, resampled to `kept` samples of equal reach."""
    xp, fft, samples = namespace(data), scipy_module("fft", data), data.shape[-1]
    pixels = np.fft.ifftshift(np.arange(kept) - kept // 2)
    # This ramp moves the origin of both transforms to the middle sample, which saves shifting the data.
    ramp = np.exp(2j * np.pi * pixels * ((kept // 2) / kept - (samples // 2) / samples))
    profiles = fft.ifft(data)
    profiles = xp.concatenate([profiles[..., : (kept + 1) // 2], profiles[..., samples - kept // 2 :]], -1)
    profiles *= xp.asarray(ramp.astype(np.complex64))
    data = fft.fft(profiles, overwrite_x=True)

    places = ((np.arange(kept) - kept // 2) * samples / kept + samples // 2).clip(0, samples - 1)
    below, above = (xp.asarray(side(places).astype(int)) for side in (np.floor, np.ceil))
    inside = xp.minimum(measured[:, below], measured[:, above])
    data *= (inside > 0) | ~measured.any(1, keepdims=True)  # separate calibration lines keep their data
    return data, inside
