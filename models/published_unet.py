"""The two attention networks as published: for pairs and for sequences (Parbs' thesis, 6.6.1 and 6.7.2).

The text gives the attention's channels and the pair network's three million weights. The U's channels and
kernels here are the usual ones that come to that number.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mocostream.core.arrays import Array, namespace
from mocostream.core.errors import Refusal
from mocostream.core.motion.lap.kspace import Pairs
from mocostream.core.motion.lap.spectra import Spectra
from mocostream.core.operators.fields import invert, resize_fields
from mocostream.models.attention import ConvolutiveSelfAttention, double_convolution
from mocostream.models.tensors import exponential
from mocostream.models.unet import Placement

PAIR_CHANNELS, CHANNELS_PER_FRAME = 16, 8
"""As published, attention has the first number of channels for pairs, and the second for each frame."""


class _EmbeddingUNet(nn.Module):
    """Each of `frames` images has its own embedding, and the U reads them all as channels of one map.

    Level n has 2 ** n * `width` channels. Images have `side` pixels a side.
    """

    def __init__(
        self, frames: int, inner: int, outputs: int, width: int, depth: int, placement: Placement, side: int
    ) -> None:
        super().__init__()
        if side % 2 ** (depth - 1) or side < 2**depth:
            raise Refusal(f"with {depth} levels, the side is {2**depth} or more in steps of {2**depth // 2}")
        self.size: dict[str, Any] = {"width": width, "depth": depth, "placement": placement, "side": side}

        def attention(place: Placement, channels: int) -> nn.Module:
            return (
                ConvolutiveSelfAttention(channels, inner, across=None)
                if place == placement
                else nn.Identity()
            )

        each, levels = -(-width // frames), list(pairwise(width * 2**level for level in range(depth)))
        self.embed = nn.ModuleList(double_convolution(1, each) for _ in range(frames))
        self.enter = nn.Sequential(
            attention("before", frames * each), double_convolution(frames * each, width)
        )
        self.down = nn.ModuleList(double_convolution(fine, coarse) for fine, coarse in levels)
        self.skips = nn.ModuleList(attention("skips", fine) for fine, _ in levels)
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in levels)
        self.up = nn.ModuleList(double_convolution(2 * fine, fine) for fine, _ in levels)
        self.leave = nn.Sequential(attention("after", width), double_convolution(width, width))
        self.output = nn.Conv2d(width, 2 * outputs, 3, padding=1)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        """Take images (batch, frame, y, x) to vectors (batch, output, 2, y, x)."""
        embedded = [embed(frame) for embed, frame in zip(self.embed, images.split(1, 1), strict=True)]
        features = self.enter(torch.cat(embedded, 1).contiguous(memory_format=torch.channels_last))
        skipped = []
        for down, skip in zip(self.down, self.skips, strict=True):
            skipped.append(skip(features))
            features = down(functional.max_pool2d(features, 2))
        for enlarge, up in zip(self.enlarge[::-1], self.up[::-1], strict=True):
            features = up(torch.cat([enlarge(features), skipped.pop()], 1))
        return self.output(self.leave(features)).unflatten(1, (-1, 2))


class PairNetwork(_EmbeddingUNet):
    """It gives the field from the first of two images to the second."""

    frames, reference = 2, 0

    def __init__(
        self, width: int = 38, depth: int = 4, placement: Placement = "skips", side: int = 112
    ) -> None:
        super().__init__(2, PAIR_CHANNELS, 1, width, depth, placement, side)


class SequenceNetwork(_EmbeddingUNet):
    """It gives fields from the middle frame to every frame, as the exponentials of velocities."""

    def __init__(
        self,
        frames: int = 5,
        width: int = 40,
        depth: int = 4,
        placement: Placement = "skips",
        side: int = 112,
    ) -> None:
        super().__init__(frames, CHANNELS_PER_FRAME * frames, frames, width, depth, placement, side)
        self.size["frames"] = self.frames = frames
        self.reference = frames // 2

    def forward(self, images: Tensor) -> Tensor:
        return exponential(super().forward(images).flatten(0, 1)).unflatten(0, (-1, self.frames))


def scaled(images: Tensor) -> Tensor:
    """Bring images (..., frame, y, x) to one mean, and their bright tissue to about 1."""
    images = images / (images.abs().mean((-2, -1), keepdim=True) + 1e-20)
    return images / images.flatten(-3).quantile(0.99, -1).clip(1)[..., None, None, None]


@torch.no_grad()
def register_frames(pairs: Pairs, network: PairNetwork | SequenceNetwork, backward: bool = False) -> Array:
    """Return fields (frame, 2, y, x) in pixels from the one reference to each moving image, or `backward`.

    For a sequence network, the reference takes the middle place among the moving images.
    """
    xp, shape, middle = namespace(pairs.moving), (network.size["side"],) * 2, network.reference
    sides = (pairs.reference, pairs.reference_transfer), (pairs.moving, pairs.moving_transfer)
    reference, moving = (
        torch.from_dlpack(Spectra(*side, shape).real_images(shape)[0].copy()) for side in sides
    )
    if isinstance(network, PairNetwork):
        found = torch.cat([network(scaled(torch.cat([reference, each[None]]))[None])[0] for each in moving])
    elif len(moving) + 1 == network.frames:
        found = network(scaled(torch.cat([moving[:middle], reference, moving[middle:]]))[None])[0]
        found = torch.cat([found[:middle], found[middle + 1 :]])
    else:
        raise Refusal(f"these weights are for sequences of {network.frames} frames, not {len(moving) + 1}")
    fields = xp.from_dlpack(found.contiguous())
    return resize_fields(xp.stack(list(map(invert, fields))) if backward else fields, pairs.moving.shape[1:])
