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
from mocostream.models.storage import Weights, load_weights

Method = Literal["lapnet", "lapnet-cnn", "lap", "lap-kspace", "csa"]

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
    "lap" ignores it. "lapnet" is our variant of LAPNet, and "lapnet-cnn" the published one. `weights` replace
    the shipped ones, and may hold any architecture of their family. "lapnet-cnn" and "csa" import PyTorch.
    "csa" reads `moving` as a sequence, and if `refine` our variant then fits complete images by Demons.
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
        raise Refusal(f"there is no method {method!r}: choose one of {', '.join(get_args(Method))}")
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
    trained = None if method == "lap-kspace" else load_weights(method, weights)
    if trained and trained.model != "lapnet":
        return _by_pytorch(pairs, trained, refine, backward)
    weigh = weighting(trained, xp) if trained else plain_weights
    runs = pairs.runs(max(1, PIXELS_AT_ONCE // prod(shape)))
    return xp.concatenate([register_kspace(run.swapped() if backward else run, weigh) for run in runs])


def _by_pytorch(pairs: Pairs, weights: Weights, refine: bool, backward: bool) -> Array:
    import torch

    from mocostream.models import csa, lapnet_cnn, networks, published_unet

    device = str(torch.from_dlpack(namespace(pairs.moving).zeros(1)).device)
    if weights.model == "lapnet-cnn":
        network, runs = networks.loaded(weights, device), pairs.runs(1)
        found = [lapnet_cnn.register_patches(run.swapped() if backward else run, network) for run in runs]
        return namespace(pairs.moving).concatenate(found)
    if pairs.moving.ndim != 3:
        raise Refusal("the method csa registers 2D images; for volumes, choose lapnet")
    if weights.model == "csa":
        return csa.register_sequence(pairs, weights, refine, backward)
    return published_unet.register_frames(pairs, networks.loaded(weights, device), backward)
