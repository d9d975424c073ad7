"""One self-contained HTML page from which an operator can decide on a rescan.

It takes nothing from the scan's header and names no file, so it holds no patient identifier.
"""

from base64 import b64encode
from collections import Counter
from io import BytesIO
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL.Image import fromarray

from mocostream.gadgets.io.formats.report_figures import field_figure, motion_charts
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
        panels=(panel(stored, uncorrected.get(stored.image.key)) for stored in corrected),
    )
    page.dump(str(staging.path(path)), "utf-8")


def panel(corrected: StoredImage, uncorrected: StoredImage | None) -> dict[str, object]:
    """What the page shows of one image. A volume is shown by its central partition."""
    image = corrected.loaded()
    grid, after, fields = image.view.output, central(image.pixels), corrected.fields()
    white = float(np.percentile(after, 99.7)) or float(after.max()) or 1
    shown = {
        "image": image,
        "width_mm": grid.fov_mm[-1],
        "height_mm": grid.fov_mm[-2],
        "after": picture(after / white),
    }
    # Flat curves would pass for a still patient where no estimate was made, or none was used.
    if image.motion is None or image.verdict is None or image.verdict.level == "uncorrected":
        return shown | dict.fromkeys(("before", "charts", "field"))
    if fields is not None and fields.ndim == 5:
        fields = fields[:, :, fields.shape[2] // 2]
    return shown | {
        "before": uncorrected and picture(central(uncorrected.loaded().pixels) / white),
        "charts": motion_charts(image.motion),
        "field": None if fields is None else field_figure(fields, after / white, grid.fov_mm[-2:]),
    }


def central(pixels: np.ndarray) -> np.ndarray:
    return pixels[len(pixels) // 2] if pixels.ndim == 3 else pixels


def picture(brightness: np.ndarray) -> str:
    """A data URL of an image that is white from 1 on."""
    file = BytesIO()
    fromarray(np.rint(255 * brightness.clip(0, 1)).astype(np.uint8)).save(file, "png", compress_level=3)
    return "data:image/png;base64," + b64encode(file.getvalue()).decode()
