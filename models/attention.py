"""The convolutive self-attention layer (Parbs, Koch and Mertins, EUSIPCO 2022)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mocostream.models.tensors import coordinates


def double_convolution(given: int, made: int, stride: int = 1) -> nn.Sequential:
    """Apply a convolution, batch normalisation and ReLU, twice."""
    return nn.Sequential(
        nn.Conv2d(given, made, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(made),
        nn.ReLU(inplace=True),
        nn.Conv2d(made, made, 3, padding=1, bias=False),
        nn.BatchNorm2d(made),
        nn.ReLU(inplace=True),
    )


class ConvolutiveSelfAttention(nn.Module):
    """This layer lets each pixel of a feature map (image, channel, y, x) draw on the whole map.

    The key map is correlated with normalised patches of the query map. At each pixel, the softmax of
    those scores mixes the patches of the value map, which are laid down overlapping and added to the
    input. Each head does so on `inner` channels of its own. Patches lie on a grid of at most `across`
    a side, so the work grows only as the image does. Without `across` they cover the map, as published, and
    the work grows with the square of its pixels.
    """

    def __init__(
        self, channels: int, inner: int = 4, heads: int = 1, patch: int = 3, across: int | None = 8
    ) -> None:
        super().__init__()
        self.heads, self.patch, self.across = heads, patch, across
        self.query, self.key, self.value = (double_convolution(channels + 2, heads * inner) for _ in range(3))
        self.output = nn.Conv2d(heads * inner, channels, 1)

    def _stride(self, side: int) -> int:
        if self.across:
            return -(-side // self.across)
        reaches_edge = (side - 1) % self.patch <= self.patch // 2
        return self.patch if reaches_edge else self.patch // 2 + 1

    def _patches(self, features: Tensor, stride: tuple[int, ...]) -> Tensor:
        """Cut a feature map into patches (image, head, patch, value)."""
        columns = functional.unfold(features, self.patch, padding=self.patch // 2, stride=stride)
        return columns.unflatten(1, (self.heads, -1)).mT.contiguous()

    def forward(self, features: Tensor) -> Tensor:
        size = features.shape[2:]
        stride = tuple(map(self._stride, size))
        placed = torch.cat(
            [features, coordinates(features).to(features.dtype).expand(len(features), -1, -1, -1)], 1
        )
        placed = placed.contiguous(memory_format=torch.channels_last)
        queries = functional.normalize(self._patches(self.query(placed), stride), dim=-1, eps=1e-4)
        keys, values = self._patches(self.key(placed), (1, 1)), self._patches(self.value(placed), stride)
        # The softmax runs over query patches, so they take the place that PyTorch calls the key.
        mixed = functional.scaled_dot_product_attention(keys, queries, values, scale=1.0)
        laid_down = functional.fold(mixed.mT.flatten(1, 2), size, self.patch, padding=self.patch // 2)
        return features + self.output(laid_down)
