"""Motion-corrected k-space as BART arrays: the samples, their trajectory, their weights and any coil maps."""

from pathlib import Path

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.formats.bart_array import BartArray, pair
from mocostream.gadgets.io.formats.corrected_samples import CorrectedSamples, corrected_samples
from mocostream.gadgets.io.results import Results
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Series

SUFFIXES = ("", "_traj", "_weights", "_maps")


def claims(path: Path) -> list[Path]:
    return [file for suffix in SUFFIXES for file in pair(path, suffix)]


def write(results: Results, path: Path, staging: Staging) -> None:
    images = [stored.image for stored in results.series(Series.CORRECTED)]
    if len({image.view.grid for image in images}) > 1:
        raise Refusal("the scan's images lie on different grids, so one array cannot hold them: use .h5")
    shapes = [[part.shape for part in _parts(samples)] for samples in corrected_samples(results)]
    keys, warnings = [image.key for image in images], results.summary().warnings
    arrays = [
        BartArray(pair(path, suffix), staging, block, keys, warnings)
        for suffix, block in zip(SUFFIXES, np.max(shapes, 0).tolist(), strict=False)
    ]
    for samples in corrected_samples(results):
        for array, part in zip(arrays, _parts(samples), strict=True):
            array.put(samples.image.key, part)


def _parts(samples: CorrectedSamples) -> list[np.ndarray]:
    """Give the arrays in the order of `SUFFIXES`, with the axes that BART's non-Cartesian tools expect."""
    trajectory = np.pad(samples.cycles, [(0, 0), (0, 0), (0, 3 - samples.cycles.shape[2])])
    parts = [
        samples.data.transpose(2, 0, 1)[None],
        trajectory.T[..., None],
        samples.weights.T[None, ..., None],
    ]
    if samples.maps is not None:
        parts.append(samples.maps.reshape(len(samples.maps), -1, *samples.maps.shape[-2:]).T)
    return parts
