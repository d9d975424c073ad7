"""Principal components of the coils."""

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, to_host


def compression(data: Array, noise: float, loss: float, fewest: int, most: int) -> np.ndarray:
    """Give (channel, coil) orthonormal rows that hold all but the share `loss` of the signal in (coil, ...).

    Strong samples are turned down, so that the centre of k-space does not speak for all the rest.
    """
    xp, coils = namespace(data), len(data)
    samples = data.reshape(coils, -1)
    samples = samples[:, :: max(1, samples.shape[1] // 2**17) | 1]
    power = energy(samples, 0)
    weights = (power > 0) / xp.sqrt(power + 0.01 * power.max() + 1e-30)
    covariance = to_host((samples * weights) @ samples.conj().T).astype(complex)
    variances, modes = np.linalg.eigh(covariance)
    signal = np.maximum(variances - noise**2 * float(weights.sum()), 0)
    needed = np.count_nonzero(np.cumsum(signal) > loss * signal.sum())
    return modes[:, ::-1][:, : min(max(needed, fewest), most)].conj().T.astype(np.complex64)
