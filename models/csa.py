"""Registration of pairs and sequences with the convolutive-attention U-Net."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mocostream.core.arrays import Array, namespace
from mocostream.core.motion.lap.kspace import Pairs
from mocostream.core.motion.lap.spectra import Spectra
from mocostream.core.operators.fields import resize_fields
from mocostream.core.threads import in_threads
from mocostream.models.demons import refined
from mocostream.models.networks import loaded
from mocostream.models.storage import Weights
from mocostream.models.tensors import doubled, exponential, filtered, resized, warped
from mocostream.models.unet import UNet

ROUNDS = 2
"""The network sees the images this often at each size, each time as its earlier answers left them."""

SIDES = (96, 256)
"""Images are resampled so that their longer side lies in this range."""

COARSEST_SIDE = 32
FRAMES_AT_ONCE = 32
"""Longer sequences are cut into runs, which bounds the memory of the feature maps."""


@dataclass(frozen=True)
class Frames:
    """These are real images (frame, 1, y, x) and transfer functions; each `length` frames are a sequence."""

    reference: Tensor
    moving: Tensor
    length: int
    reference_transfer: Tensor | None = None
    moving_transfer: Tensor | None = None


def balanced(reference: Tensor, moving: Tensor) -> tuple[Tensor, Tensor]:
    """Scale images (frame, 1, y, x) to equal means, and to about 1 where the reference is bright."""
    reference, moving = (
        each / (each.abs().mean((2, 3), keepdim=True) + 1e-20) for each in (reference, moving)
    )
    bright = reference[..., ::2, ::2].flatten(2).quantile(0.98, 2, keepdim=True)[..., None].clip(1)
    return reference / bright, moving / bright


def improved(network: UNet, frames: Frames, velocities: Tensor | None) -> Tensor:
    """Return the velocities (frame, 2, y / 2, x / 2) after one more look at the images.

    Each image is also filtered with the other's transfer function, so that the two are blurred alike.
    """
    expected, seen = filtered(frames.reference, frames.moving_transfer), frames.moving
    if velocities is not None:
        fields = doubled(exponential(velocities))
        seen = warped(seen, fields)
        if frames.moving_transfer is not None:
            moved = warped(frames.reference, doubled(exponential(-velocities)))
            expected = warped(filtered(moved, frames.moving_transfer), fields)
    alike = filtered(seen, frames.reference_transfer)
    difference, slopes = expected - alike, torch.cat(torch.gradient(expected + alike, dim=(3, 2)), 1) / 2
    # This is the step of Demons, which a network would be slow to discover.
    steps = difference * slopes / ((slopes**2).sum(1, keepdim=True) + difference**2 + 1e-3)
    change = network(
        torch.cat([frames.reference, seen, expected, 3 * difference, 3 * steps], 1), frames.length
    )
    return change if velocities is None else velocities + change


def _shapes(extent: tuple[int, ...], multiple: int) -> list[tuple[int, ...]]:
    """List the sizes at which the network sees an image, coarsest first, where large motion looks small."""
    longest = min(max(max(extent), SIDES[0]), SIDES[1])
    scales = [longest / part / max(extent) for part in (8, 4, 2, 1) if longest / part >= COARSEST_SIDE]
    return [tuple(multiple * max(1, round(side * scale / multiple)) for side in extent) for scale in scales]


def _tensors(spectra: Spectra, shape: tuple[int, ...]) -> tuple[Tensor, Tensor | None]:
    images, transfer = spectra.real_images(shape)[0].copy(), spectra.transfer(shape)
    tensor = None if transfer is None else torch.from_dlpack(transfer)[:, None]
    return torch.from_dlpack(images)[:, None], tensor


@torch.no_grad()
def _fields(
    sides: tuple[Spectra, Spectra],
    shapes: list[tuple[int, ...]],
    weights: Weights,
    refine: bool,
    backward: bool,
) -> Tensor:
    """Return fields (frame, 2, y, x) in pixels of the last shape, for a reference and a sequence."""
    velocities = None
    for shape in shapes:
        (reference, theirs), (moving, ours) = (_tensors(spectra, shape) for spectra in sides)
        frames = Frames(*balanced(reference.expand_as(moving), moving), len(moving), theirs, ours)
        if velocities is not None:
            velocities = resized(velocities, tuple(side // 2 for side in shape))
        # The network drifts where an image is featureless. What it says of a still image is taken off.
        network, still = loaded(weights, str(moving.device)), frames.reference[:1]
        drift = improved(network, Frames(still, still, 1), None)
        for _ in range(ROUNDS):
            velocities = improved(network, frames, velocities) - drift
    assert velocities is not None
    fields = doubled(exponential(-velocities if backward else velocities))
    images = (frames.moving, frames.reference) if backward else (frames.reference, frames.moving)
    return refined(*images, fields) if refine and theirs is None and ours is None else fields


def register_sequence(pairs: Pairs, weights: Weights, refine: bool, backward: bool = False) -> Array:
    """Return fields (frame, 2, y, x) in pixels from the one reference to each moving image, or `backward`."""
    xp, extent = namespace(pairs.moving), pairs.moving.shape[1:]
    shapes = _shapes(extent, 2 ** weights.size["depth"])
    reference = Spectra(pairs.reference, pairs.reference_transfer, shapes[-1])

    def registered(run: Pairs) -> Array:
        sides = reference, Spectra(run.moving, run.moving_transfer, shapes[-1])
        found = _fields(sides, shapes, weights, refine, backward)
        return resize_fields(xp.from_dlpack(found.contiguous()), extent)

    return xp.concatenate(list(in_threads(registered, pairs.runs(FRAMES_AT_ONCE), pairs.moving.size)))
