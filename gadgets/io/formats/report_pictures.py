"""The report's pictures, and the window that they are shown in."""

from base64 import b64encode
from io import BytesIO

import numpy as np
from PIL.Image import fromarray
from scipy import ndimage

SKIN_DEPTH = 0.25
"""The outer part of a body, as a share of its greatest depth, holds the fat under the skin."""


def white_level(image: np.ndarray) -> float:
    """Return the brightness to show as white. It suits the tissue within, and lets the skin's fat clip."""
    step = max(1, max(image.shape) // 128)
    image = image[::step, ::step]
    body = ndimage.binary_fill_holes(ndimage.uniform_filter(image, 5) > 0.08 * np.percentile(image, 99))
    depth = ndimage.distance_transform_edt(np.pad(body, 1))[1:-1, 1:-1]
    within = float(np.percentile(image[depth >= SKIN_DEPTH * depth.max()], 99.8))
    return max(within, 0.1 * float(np.percentile(image, 99.7))) or float(image.max()) or 1


def picture(brightness: np.ndarray) -> str:
    """Return the data URL of an image that is white from 1 on."""
    file = BytesIO()
    fromarray(np.rint(255 * brightness.clip(0, 1)).astype(np.uint8)).save(file, "png", compress_level=3)
    return "data:image/png;base64," + b64encode(file.getvalue()).decode()
