"""The U-Net that turns a reference and a sequence of any length into velocity fields."""

from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from mocostream.models.attention import ConvolutiveSelfAttention, double_convolution

Placement = Literal["before", "skips", "after", "none"]

INPUTS = 6


class UNet(nn.Module):
    """Attention sits before the U, in its skip connections, after it, or nowhere.

    All frames share the weights. They meet at the bottom of the U, where each sees the mean of its
    sequence; a pair is a sequence of one frame. Level n has (n + 1) * `width` channels.
    """

    def __init__(
        self, width: int = 16, depth: int = 4, placement: Placement = "skips", heads: int = 1
    ) -> None:
        super().__init__()
        self.size = {"width": width, "depth": depth, "placement": placement, "heads": heads}

        def attention(place: Placement, channels: int) -> nn.Module:
            return ConvolutiveSelfAttention(channels, heads=heads) if place == placement else nn.Identity()

        widths = [width * (level + 1) for level in range(depth)]
        levels = list(pairwise(widths))
        self.embed = double_convolution(INPUTS, width, stride=2)
        self.before = attention("before", width)
        self.down = nn.ModuleList(double_convolution(fine, coarse) for fine, coarse in levels)
        self.share = nn.Conv2d(widths[-1], widths[-1], 1)
        self.skips = nn.ModuleList(attention("skips", fine) for fine, _ in levels)
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in levels)
        self.up = nn.ModuleList(double_convolution(2 * fine, fine) for fine, _ in levels)
        self.after = attention("after", width)
        self.heads = nn.ModuleList(nn.Conv2d(channels, 2, 3, padding=1) for channels in widths)
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor, length: int) -> Tensor:
        """Return velocities (frame, 2, y / 2, x / 2) in their own pixels, for inputs (frame, INPUTS, y, x).

        Sides are multiples of 2 ** depth, and each run of `length` frames is a sequence. Every level of
        the way up adds to the velocities.
        """
        features = self.before(self.embed(inputs.contiguous(memory_format=torch.channels_last)))
        skipped = []
        for down, skip in zip(self.down, self.skips, strict=True):
            skipped.append(skip(features))
            features = down(functional.max_pool2d(features, 2))
        features = features + self.share(features.unflatten(0, (-1, length)).mean(1)).repeat_interleave(
            length, 0
        )
        velocities = features.new_zeros(())
        for level in reversed(range(len(skipped))):
            velocities = functional.interpolate(
                velocities + self.heads[level + 1](features), scale_factor=2, mode="bilinear"
            )
            features = self.up[level](torch.cat([self.enlarge[level](features), skipped[level]], 1))
        return (velocities + 0.3 * self.heads[0](self.after(features))).contiguous()
