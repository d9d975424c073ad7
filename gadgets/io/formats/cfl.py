"""Images as BART arrays, one for each series."""

from pathlib import Path

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.formats.bart_array import BartArray, pair
from mocostream.gadgets.io.results import Results
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Series


def _files(path: Path, series: Series) -> list[Path]:
    return pair(path, "" if series == Series.CORRECTED else f"_{series.name.lower()}")


def claims(path: Path) -> list[Path]:
    return [file for series in Series for file in _files(path, series)]


def write(results: Results, path: Path, staging: Staging) -> None:
    """Of an image's previews, the last is kept."""
    for series in results.series_present():
        images = results.series(series)
        shapes = {(*stored.image.view.output.shape[::-1], 1)[:3] for stored in images}
        if len(shapes) > 1:
            raise Refusal(
                "the scan's encodings differ in size, so one array cannot hold them: use .h5 or .nii"
            )
        block, keys = (*shapes.pop(), 1), [stored.image.key for stored in images]
        array = BartArray(_files(path, series), staging, block, keys, results.summary().warnings)
        for stored in images:
            array.put(stored.image.key, stored.loaded().pixels.T.reshape(block))
