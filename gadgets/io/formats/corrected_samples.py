"""An image's motion-corrected samples as a list of readouts, which both formats of k-space start from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.operators.density import density_compensation
from mocostream.gadgets.io.results import Results
from mocostream.gadgets.messages import Image, Series


@dataclass(frozen=True, eq=False)
class CorrectedSamples:
    """Readouts without any measured sample are left out."""

    image: Image
    shots: np.ndarray
    """Each readout (readout,) belongs to this shot."""
    lines: np.ndarray
    """Each readout (readout,) is this line of its shot."""
    data: np.ndarray
    """The samples are (readout, channel, sample), and zero where nothing was measured."""
    cycles: np.ndarray
    """They lie at (readout, sample, axis), in cycles per field of view of `image.view.grid`, x first."""
    weights: np.ndarray
    """These (readout, sample) are the density compensation, times the weight of each sample."""
    maps: np.ndarray | None


def corrected_samples(results: Results) -> Iterator[CorrectedSamples]:
    for stored in results.series(Series.CORRECTED):
        samples = stored.kspace()
        if samples is None:
            raise Refusal("the images carry no k-space: set recover.kspace=true")
        weights = density_compensation(samples.grid, samples.k, samples.mask)
        shots, lines = np.nonzero(samples.mask.any(-1))
        data = (samples.data * (samples.mask > 0))[:, shots, lines].swapaxes(0, 1)
        cycles = samples.k[shots, lines] * np.array(samples.grid.fov_mm[::-1], np.float32)
        yield CorrectedSamples(stored.image, shots, lines, data, cycles, weights[shots, lines], samples.maps)
