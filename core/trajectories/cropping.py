"""Oversampled readouts are cropped to the field of view."""

from functools import lru_cache
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, namespace, scipy_module


def crop_readouts(data: Array, measured: Array, kept: int) -> tuple[Array, Array]:
    """Resample centred readouts (batch, channel, line, sample) to `kept` samples of equal reach.

    The mask `measured` (batch, line, sample) is resampled with them.
    """
    xp, fft, samples = namespace(data), scipy_module("fft", data), data.shape[-1]
    ramp, below, above = _tables(xp, samples, kept)
    profiles = fft.ifft(data)
    profiles = xp.concatenate([profiles[..., : (kept + 1) // 2], profiles[..., samples - kept // 2 :]], -1)
    profiles *= ramp
    data = fft.fft(profiles, overwrite_x=True)
    inside = xp.minimum(measured[..., below], measured[..., above])
    data *= ((inside > 0) | ~measured.any(-1, keepdims=True))[:, None]  # separate calibration keeps its data
    return data, inside


@lru_cache(maxsize=16)
def _tables(xp: Any, samples: int, kept: int) -> tuple[Array, Array, Array]:
    """Give a phase ramp over the kept pixels, and the old samples on either side of each new one."""
    pixels = np.arange(kept) - kept // 2
    # This ramp moves the origin of both transforms to the middle sample, which saves shifting the data.
    ramp = np.exp(2j * np.pi * np.fft.ifftshift(pixels) * ((kept // 2) / kept - (samples // 2) / samples))
    places = (pixels * samples / kept + samples // 2).clip(0, samples - 1)
    below, above = (xp.asarray(side(places).astype(int)) for side in (np.floor, np.ceil))
    return xp.asarray(ramp.astype(np.complex64)), below, above
