"""Noise is measured and made white here. Both run on the host, before a shot is on its device."""

import numpy as np

from mocostream.core.arrays import energy


def whitening(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the (coil, coil) matrix that gives noise of this covariance unit variance, and its inverse.

    A combination of coils that shows no noise (a dead or repeated channel) is taken to have the usual.
    """
    gains = np.sqrt(covariance.diagonal().real)
    gains = np.where(gains > 1e-4 * gains.max(), gains, gains.max())
    variances, modes = np.linalg.eigh(covariance / np.outer(gains, gains))
    deviations = np.sqrt(np.where(variances > 1e-6, variances, 1))
    forward = (modes / deviations) @ modes.conj().T / gains
    inverse = gains[:, None] * (modes * deviations) @ modes.conj().T
    return forward.astype(np.complex64), inverse.astype(np.complex64)


def sound_noise(samples: np.ndarray) -> np.ndarray | None:
    """Give a noise readout's (coil, sample) data without its spikes, or None if it is not noise.

    Gaussian noise exceeds 25 times its median power once in 3e7 samples. An echo, a tone or an offset is
    like itself from one sample to the next, which noise behind a receiver's filter is not.
    """
    powers = abs(samples) ** 2
    typical = np.median(powers, 1, keepdims=True)
    kept = samples[:, ((powers <= 25 * typical) | (typical == 0)).all(0)]
    likeness = abs((kept[:, 1:] * kept[:, :-1].conj()).sum(1)).sum()
    return kept if kept.shape[1] > 0.9 * samples.shape[1] and likeness < 0.7 * energy(kept) else None


def noise_level(data: np.ndarray, measured: np.ndarray) -> float:
    """Estimate the standard deviation of the noise in readouts (coil, line, sample), without a noise scan.

    The weaker end of each readout holds little but fine detail, and its profile has places with none.
    """
    rows = np.flatnonzero(measured.any(1))
    rows = rows[:: max(1, len(rows) // 64)]
    ends = data[:, rows][..., (measured[rows] > 0).all(0)]
    length = ends.shape[-1] // 4
    if length < 2:
        return 0.0
    ends = min(ends[..., :length], ends[..., -length:], key=energy)
    window = np.hanning(length + 2)[1:-1]
    profile = energy(np.fft.fft(ends * window), (0, 1)) / (window @ window)
    count = ends.shape[0] * ends.shape[1]
    # Wilson and Hilferty's formula for the same quantile of pure noise.
    expected = count * (1 - 1 / (9 * count) - 1.036 / (3 * count**0.5)) ** 3
    return float(np.sqrt(np.quantile(profile, 0.15) / expected))
