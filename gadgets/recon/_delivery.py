"""Turning a recovered image into the messages that leave a chain."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mocostream.core.arrays import Array, to_host
from mocostream.core.errors import Refusal
from mocostream.core.fourier import centred, resample
from mocostream.core.motion.models import MotionModel
from mocostream.core.samples import Samples
from mocostream.gadgets.messages import Motion, Shot, Status, View


def _scaled_shape(view: View) -> tuple[int, ...]:
    """Give the encoded field of view in the output's pixels."""
    pairs = zip(view.grid.fov_mm, view.output.spacing_mm, strict=True)
    return tuple(max(1, round(fov / spacing)) for fov, spacing in pairs)


def output_pixels(image: Array, view: View, keep_phase: bool = False) -> np.ndarray:
    """Bring a complex image over `view.grid`'s field of view onto `view.output`, by default as magnitude."""
    if image.shape != (shape := _scaled_shape(view)):
        image = resample(image, shape)
    image = centred(image, view.output.shape)
    pixels = to_host(image.astype(np.complex64) if keep_phase else abs(image).astype(np.float32))
    if not np.isfinite(pixels).all():
        raise Refusal("the recovered image is not finite: the samples span too wide a range")
    return pixels


def output_motion(motion: Motion, model: MotionModel, shots: Sequence[Shot]) -> Motion:
    """Give the motion as an image carries it: with its times and any fields, and without working arrays."""
    view, fields = shots[0].view, None
    if model.deforms:
        fields = to_host(centred(model.fields(view.grid.resized(*_scaled_shape(view))), view.output.shape))
    times_s = np.array([shot.timing.start_s for shot in shots])
    return replace(motion, fields=fields, model=None, residue=None, times_s=times_s, status=Status.FINAL)


def output_samples(samples: Samples) -> Samples:
    maps = None if samples.maps is None else to_host(samples.maps)
    return replace(
        samples, k=to_host(samples.k), data=to_host(samples.data), mask=to_host(samples.mask), maps=maps
    )
