"""A result as a notebook shows it."""

from base64 import b64encode
from collections.abc import Sequence
from html import escape
from io import BytesIO

import numpy as np
from PIL import Image as Picture

from mocostream.gadgets.messages import Image, Series

SHOWN = 6
"""More images than this are sampled evenly, so that the notebook stays small."""
WIDTH_PX = 320


def notebook_html(images: Sequence[Image], warnings: Sequence[str]) -> str:
    """Give each image before and after correction, on one scale, with its verdict."""
    corrected = [image for image in images if image.series == Series.CORRECTED]
    before = {image.key: image for image in images if image.series == Series.UNCORRECTED}
    chosen = np.unique(np.linspace(0, len(corrected) - 1, min(SHOWN, len(corrected))).round().astype(int))
    rows = ["<tr><th></th><th>Uncorrected</th><th>Corrected</th></tr>"]
    for image in (corrected[index] for index in chosen):
        white = float(np.percentile(abs(image.pixels), 99.7)) or 1
        pictures = [_picture(each, white) if each else "" for each in (before.get(image.key), image)]
        label = f"{image.key}<br>{escape(image.verdict.text) if image.verdict else ''}"
        rows.append("<tr>" + "".join(f"<td>{cell}</td>" for cell in (label, *pictures)) + "</tr>")
    notes = [f"warning: {text}" for text in warnings]
    notes += [f"{len(chosen)} of {len(corrected)} images are shown."] * (len(chosen) < len(corrected))
    return "".join(f"<p>{escape(note)}</p>" for note in notes) + f"<table>{''.join(rows)}</table>"


def _picture(image: Image, white: float) -> str:
    """Show the magnitude, of the middle partition in 3D."""
    planes = abs(image.pixels).reshape(-1, *image.pixels.shape[-2:])
    stored = BytesIO()
    Picture.fromarray((255 * (planes[len(planes) // 2] / white).clip(0, 1)).astype(np.uint8)).save(
        stored, "PNG"
    )
    height_mm, width_mm = image.view.output.fov_mm[-2:]
    size = f'width="{WIDTH_PX}" height="{round(WIDTH_PX * height_mm / width_mm)}"'
    return (
        f'<img alt="{image.key}" {size} src="data:image/png;base64,{b64encode(stored.getvalue()).decode()}">'
    )
