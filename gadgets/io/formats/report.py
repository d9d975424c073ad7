"""One self-contained HTML page from which an operator can decide on a rescan.

It takes nothing from the scan's header and names no file, so it holds no patient identifier.
"""

from collections import Counter
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mocostream.gadgets.io.formats.report_figures import field_figure, gating_charts, motion_charts
from mocostream.gadgets.io.formats.report_pictures import picture, white_level
from mocostream.gadgets.io.formats.report_stacks import stack_figures
from mocostream.gadgets.io.results import Results, StoredImage
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Series

HEADLINES = {
    "": "Motion was not assessed",
    "still": "No motion to speak of",
    "corrected": "Motion was found and corrected",
    "doubtful": "Motion remains: check the images, and consider a rescan",
    "uncorrected": "Motion could not be corrected: check the images, and consider a rescan",
}


def write(results: Results, path: Path, staging: Staging) -> None:
    corrected = results.series(Series.CORRECTED)
    uncorrected = {stored.image.key: stored for stored in results.series(Series.UNCORRECTED)}
    images, summary = [stored.image for stored in corrected], results.summary()
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").stream(
        summary=summary,
        headline=HEADLINES[summary.verdict],
        levels=Counter(image.verdict.level for image in images if image.verdict),
        attributes=images[0].attributes if images else {},
        images=images,
        stacks=stack_figures(corrected, uncorrected),
        panels=(panel(stored, uncorrected.get(stored.image.key)) for stored in corrected),
    )
    page.dump(str(staging.path(path)), "utf-8")


def panel(corrected: StoredImage, uncorrected: StoredImage | None) -> dict[str, object]:
    """Return what the page shows of one image.

    A volume is shown by its central partition or, if it is gated, by a cut along z, the way that breathing
    goes.
    """
    image, fields = corrected.loaded(), corrected.fields()
    fov_mm = image.view.output.fov_mm
    across = None if image.pixels.ndim == 2 else int(image.gating is not None)

    def cut(array: np.ndarray) -> np.ndarray:
        return array if across is None else array.take(array.shape[across - 3] // 2, across - 3)

    after, fov_mm = np.abs(cut(image.pixels)), (fov_mm[0], fov_mm[2]) if across else fov_mm[-2:]
    white = white_level(after)
    shown = {
        "image": image,
        "cut": {None: "", 0: ", central partition", 1: ", central cut along the slab's normal"}[across],
        "width_mm": fov_mm[1],
        "height_mm": fov_mm[0],
        "after": picture(after / white),
    }
    # Flat curves would pass for a still patient where no estimate was made, or none was used.
    if image.motion is None or image.verdict is None or image.verdict.level == "uncorrected":
        return shown | dict.fromkeys(("before", "charts", "field"))
    if fields is not None:
        fields = cut(fields)[:, [0, 2, 1]] if across else cut(fields)
    return shown | {
        "before": uncorrected and picture(np.abs(cut(uncorrected.loaded().pixels)) / white),
        "charts": gating_charts(image.gating) if image.gating else motion_charts(image.motion),
        "field": None if fields is None else field_figure(fields, after / white, fov_mm),
    }
