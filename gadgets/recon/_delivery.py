"""Choosing between the corrected and the uncorrected image, judging the result and sending it off."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from mocostream.core.arrays import Array, namespace, to_host
from mocostream.core.errors import Refusal
from mocostream.core.fourier import centred, resample
from mocostream.core.grid import Grid
from mocostream.core.poses import displacement_mm
from mocostream.gadgets.messages import Image, Message, Motion, Notice, Series, Shot, Verdict, View
from mocostream.gadgets.stack import no_motion

STILL_PX = 0.25
"""Motion below this does not show."""
USUAL_MISFIT = 0.15
"""Coils, blade phase and unfolding can leave this much in a still scan."""
LARGE_MISFIT = 0.25
"""Between the two, a correction is doubtful unless it has at least halved the misfit."""
DOUBTFUL_REJECTED_SHARE = 1 / 3


def _scaled_shape(view: View) -> tuple[int, ...]:
    """The encoded field of view in the output's pixels."""
    pairs = zip(view.grid.fov_mm, view.output.spacing_mm, strict=True)
    return tuple(max(1, round(fov / spacing)) for fov, spacing in pairs)


def output_pixels(image: Array, view: View) -> np.ndarray:
    """A complex image of `view.grid`'s field of view as magnitude on `view.output`."""
    if image.shape != (shape := _scaled_shape(view)):
        image = resample(image, shape)
    pixels = to_host(namespace(image).abs(centred(image, view.output.shape))).astype(np.float32)
    if not np.isfinite(pixels).all():
        raise Refusal("the recovered image is not finite: the samples span too wide a range")
    return pixels


def _output_fields(fields: Array, view: View) -> np.ndarray:
    from mocostream.core.operators.fields import linear_resize

    if view.grid != view.output:
        fields = centred(linear_resize(fields, _scaled_shape(view)), view.output.shape)
    return to_host(fields)


def _largest_motion_mm(motion: Motion, grid: Grid, image: Array) -> float:
    if motion.fields is None:
        return float(displacement_mm(motion.poses, 0.4 * min(grid.fov_mm)).max())
    xp = namespace(image)
    tissue = (xp.abs(image) / xp.abs(image).sum()).ravel()
    return max(float(xp.sqrt((xp.asarray(field) ** 2).sum(0)).ravel() @ tissue) for field in motion.fields)


def judge(motion: Motion, motion_mm: float, pixel_mm: float, before: float, after: float) -> Verdict:
    rejected = int((motion.weights < 0.5).sum())
    left_out = f" {rejected} of {len(motion.weights)} shots disagree and count for less." * (rejected > 0)
    helped = after < before
    found = motion_mm * helped, max(before, 0), max(after, 0)
    if found[0] < STILL_PX * pixel_mm and before < USUAL_MISFIT and not rejected:
        return Verdict("still", "No motion worth correcting was found.", *found)
    if not helped:
        text = "Correction did not explain the data better than none, so the image is uncorrected."
        return Verdict("uncorrected", text, *found)
    tolerated = min(max(before / 2, USUAL_MISFIT), LARGE_MISFIT)
    if after > tolerated or rejected > DOUBTFUL_REJECTED_SHARE * len(motion.weights):
        text = f"Motion remains: after correction the shots still disagree by {after:.0%}.{left_out}"
        return Verdict("doubtful", f"{text} Consider a rescan.", *found)
    return Verdict("corrected", f"Motion of up to {motion_mm:.1f} mm was corrected.{left_out}", *found)


def deliver(
    shots: Sequence[Shot],
    motion: Motion | None,
    corrected: Callable[[Motion], tuple[Array, float, float]],
    uncorrected: Callable[[bool], Array],
) -> Iterator[Message]:
    """Both series of one image, the corrected one first.

    `corrected(motion)` gives the image and the misfits without and with correction. `uncorrected(final)`
    gives the plain image; it may be quick about it unless that is the final result. No `motion` means
    that the chain estimates none, and one that lacks shots that its estimation has failed.
    """
    key, view, count = shots[0].key, shots[0].view, len(shots)
    verdict, image = None, None
    if motion is not None and len(motion.poses) == count:
        image, before, after = corrected(motion)
        motion_mm = _largest_motion_mm(motion, view.grid, image)
        verdict = judge(motion, motion_mm, min(view.grid.spacing_mm), before, after)
        if verdict.level in ("uncorrected", "doubtful"):
            yield Notice(verdict.text, key)
        if not after < before:
            image = None
    elif motion is not None:
        verdict = Verdict(
            "uncorrected", "Motion could not be estimated, so the image is uncorrected.", 0, 0, 0
        )

    is_corrected = image is not None
    if motion is None or not is_corrected:
        fields = (
            None if motion is None or motion.fields is None else np.zeros(motion.fields.shape, np.float32)
        )
        motion = replace(no_motion(shots), fields=fields)
        image = uncorrected(True)
    if motion.fields is not None:
        motion = replace(motion, fields=_output_fields(motion.fields, view))
    pixels = output_pixels(image, view)
    attributes = {"MotionCorrected": str(is_corrected).lower(), "ReferenceShot": str(motion.reference)}
    yield Image(
        key=key,
        view=view,
        series=Series.CORRECTED,
        pixels=pixels,
        motion=motion,
        verdict=verdict,
        attributes=attributes,
    )
    pixels = output_pixels(uncorrected(False), view) if is_corrected else pixels
    yield Image(
        key=key, view=view, series=Series.UNCORRECTED, pixels=pixels, attributes={"MotionCorrected": "false"}
    )
