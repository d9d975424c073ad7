"""The decay of the signal along an echo train, which weighs a blade's lines unequally."""

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, to_host


class DecayFit:
    """An exponential across the lines, fitted to all the blades so far.

    Away from the centre of k-space, an object gives the lines at +k and -k the same energy: exactly
    if it is real, and on average if not. The centre is left out because any smooth phase moves it.
    """

    def __init__(self) -> None:
        self._moment = self._spread = 0.0

    def add(self, data: Array, measured: Array, noise: float) -> Array:
        """Take a blade's (channel, line, sample) k-space; give the (line,) gains, 1 at the centre."""
        xp, (channels, lines, samples) = namespace(data), data.shape
        odd = (slice(1 - lines % 2, None), slice(1 - samples % 2, None))
        along = np.abs(np.arange(samples) - samples // 2)[odd[1]]
        band = xp.asarray((along >= lines / 2) & (along <= max(samples / 4, lines)), xp.float32)
        paired = measured[odd] * measured[odd][::-1, ::-1] * band
        power = to_host((energy(data[:, odd[0], odd[1]], 0) * paired).sum(1)).astype(float)
        signal = power - channels * noise**2 * to_host(paired.sum(1))

        across = np.arange(lines) - lines // 2
        clear = (signal > 0.2 * power) & (signal > 0.2 * power)[::-1]
        if clear.any():
            offsets, signal = across[odd[0]][clear], signal[clear]
            self._moment += offsets @ np.log(signal) / 2
            self._spread += offsets @ offsets
        return xp.asarray(np.exp(across * self._moment / max(self._spread, 1)), xp.float32)
