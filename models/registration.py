"""One way in to every method of registration, on NumPy or CuPy arrays."""

from math import prod
from pathlib import Path
from typing import Literal, get_args

from mocostream.core.arrays import Array, namespace
from mocostream.core.errors import Refusal
from mocostream.core.motion.lap.image_space import register_images
from mocostream.core.motion.lap.kspace import Pairs, register_kspace
from mocostream.core.motion.lap.patches import plain_weights
from mocostream.models.lapnet import weighting
from mocostream.models.storage import load_weights

Method = Literal["lapnet", "lap", "lap-kspace", "csa"]

SMALLEST_SIDE = 4
PIXELS_AT_ONCE = 2**19
"""Images are registered together up to this size, which bounds the memory of their patches."""


def register(
    reference: Array,
    moving: Array,
    method: Method,
    *,
    reference_coverage: Array | None = None,
    moving_coverage: Array | None = None,
    weights: Path | None = None,
    refine: bool = True,
    backward: bool = False,
) -> Array:
    """Find fields (image, axis, [z,] y, x) from `reference` ([z,] y, x) to each of `moving` (image, ...).

    They are float32 pixels with components x, y[, z]: tissue at u in the reference lies at u + field(u).
    If `backward`, they lead from each moving image to the reference instead.
    Images are real or complex, and may be zero-filled. A coverage, shaped like its images, is their transfer
    function: the centred spectrum of the PSF, and for Cartesian data the mask; None means fully sampled.
    "lap" ignores it. `weights` replaces a network's shipped ones. "csa" alone imports PyTorch; it reads
    `moving` as a sequence, and if `refine` it then fits the fields of fully sampled images by Demons.
    """
    xp, shape = namespace(moving), reference.shape
    if moving.shape[1:] != shape or not len(moving):
        raise Refusal(
            f"expected moving images of the reference's shape {shape}, not an array of {moving.shape}"
        )
    if len(shape) not in (2, 3) or min(shape) < SMALLEST_SIDE:
        raise Refusal(
            f"registration needs 2D or 3D images with sides of {SMALLEST_SIDE} or more, not {shape}"
        )
    if method not in get_args(Method):
        raise Refusal(f"there is no method {method!r}: choose lapnet, lap, lap-kspace or csa")
    if weights is not None and method in ("lap", "lap-kspace"):
        raise Refusal(f"the method {method} has no weights")
    reference, moving = (
        each.astype(xp.complex64 if each.dtype.kind == "c" else xp.float32, copy=False)
        for each in (reference, moving)
    )
    theirs = None if reference_coverage is None else xp.broadcast_to(reference_coverage, shape)[None]
    ours = None if moving_coverage is None else xp.broadcast_to(moving_coverage, moving.shape)

    if method == "lap":
        sides = [(image, reference) if backward else (reference, image) for image in moving]
        return xp.stack([register_images(*each) for each in sides])
    pairs = Pairs(reference[None], moving, theirs, ours)
    if method == "csa":
        from mocostream.models.csa import register_sequence

        return register_sequence(pairs, load_weights(method, weights), refine, backward)
    weigh = plain_weights if method == "lap-kspace" else weighting(load_weights(method, weights), xp)
    runs = pairs.runs(max(1, PIXELS_AT_ONCE // prod(shape)))
    return xp.concatenate([register_kspace(run.swapped() if backward else run, weigh) for run in runs])
