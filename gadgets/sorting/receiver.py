"""The scale, the sign and the noise of a scan's samples are brought to the product's conventions here."""

import numpy as np

from mocostream.core.coils.prewhitening import noise_level
from mocostream.gadgets.sorting.samples import DraftShot

NOISE_MISMATCH = 5
"""A noise scan is useless if it misses the data's noise by this factor. Bandwidths explain up to 2."""


class Receiver:
    def __init__(self, coils: int, colouring: np.ndarray | None, conjugate: bool) -> None:
        """`colouring` is given if the readouts were whitened."""
        self.whitened, self._conjugate = colouring is not None, conjugate
        self.colouring = np.eye(coils, dtype=np.complex64) if colouring is None else colouring
        """It is the (coil, channel) matrix of the shots, once the first has been normalised."""
        self._gain = 1.0 if self.whitened else None
        if conjugate:
            self.colouring = self.colouring.conj()

    def normalise(self, data: np.ndarray) -> None:
        """Change a shot's data in place. Without whitening, the scan's first shot sets a scale near 1."""
        if self._gain is None:
            peaks = np.sort(abs(data).max((0, 2)))
            level = peaks[-min(4, int(np.count_nonzero(peaks)))]  # the brightest lines may hold spikes
            self._gain = 2.0 ** -float(np.clip(np.frexp(level)[1], -100, 100))
            self.colouring = self.colouring / self._gain
        if self._gain != 1:
            with np.errstate(over="ignore"):  # such a sample is a spike, and goes next
                data.view(np.float32)[:] *= self._gain
        if self._conjugate:
            np.conjugate(data, out=data)

    def noise(self, samples: DraftShot, has_empty_margin: bool) -> tuple[float, str | None]:
        """Give the noise of a sample, and a warning if the data contradict the noise scan.

        Signal can pass for noise, unless the readouts see an empty margin beyond the field of view.
        """
        seen = noise_level(samples.data, samples.measured)
        if not self.whitened:
            return seen, None
        if seen < 1 / NOISE_MISMATCH or (has_empty_margin and seen > NOISE_MISMATCH):
            way = "louder" if seen < 1 else "quieter"
            return seen, f"the noise scan is far {way} than the noise in the data, which is used instead"
        return 1, None
