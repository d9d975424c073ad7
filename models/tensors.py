"""PyTorch's side of arrays and fields: warping that gradients pass through.

Fields are (image, 2, y, x) in pixels, as in `core.operators.fields`, against which these are tested.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from mocostream.core.errors import Refusal

SQUARINGS = 5
"""The shipped weights were trained with this many; the first step is then a 32nd of the velocity."""


def torch_device(choice: str) -> str:
    """Settle "auto", "cpu" or "cuda" by what PyTorch can use."""
    if choice == "cuda" and not torch.cuda.is_available():
        raise Refusal("--device cuda: PyTorch finds no GPU")
    return "cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu"


def coordinates(like: Tensor) -> Tensor:
    """Return x and y (2, y, x) of each pixel of `like` (..., y, x), from -1 to 1."""
    y, x = (torch.linspace(-1, 1, side, device=like.device) for side in like.shape[-2:])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))


def warped(images: Tensor, fields: Tensor) -> Tensor:
    """Sample `images` (image, channel, y, x) at u + field(u), by linear interpolation."""
    to_unit = fields.new_tensor([2 / (side - 1) for side in fields.shape[:1:-1]])[:, None, None]
    positions = torch.addcmul(coordinates(fields), fields, to_unit).permute(0, 2, 3, 1)
    return functional.grid_sample(images, positions, padding_mode="border", align_corners=True)


def resized(fields: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Interpolate the fields to `shape` over the same view, in the new pixels."""
    factors = fields.new_tensor([new / old for new, old in zip(shape, fields.shape[2:], strict=True)][::-1])
    return functional.interpolate(fields * factors[:, None, None], shape, mode="bilinear")


def doubled(fields: Tensor) -> Tensor:
    return resized(fields, tuple(2 * side for side in fields.shape[2:]))


def exponential(velocities: Tensor) -> Tensor:
    """Integrate stationary velocities over unit time by scaling and squaring (Arsigny et al., 2006)."""
    fields = velocities / 2**SQUARINGS
    for _ in range(SQUARINGS):
        fields = fields + warped(fields, fields)
    return fields


def filtered(images: Tensor, transfer: Tensor | None) -> Tensor:
    """Show real images (image, 1, y, x) as a scan with this centred transfer function does."""
    if transfer is None:
        return images
    return torch.fft.ifft2(torch.fft.fft2(images) * torch.fft.ifftshift(transfer, (-2, -1))).real


def local_mean(like: Tensor, kernel: Tensor) -> Callable[[Tensor], Tensor]:
    """Make a filter for images like `like` that takes local means, weighted by `kernel` along y and x."""

    def matrix(side: int) -> Tensor:
        index = torch.arange(side, device=like.device)
        taps = (index[:, None] - index + len(kernel) // 2 + 1).clip(0, len(kernel) + 1)
        band = functional.pad(kernel, (1, 1))[taps]
        return band / band.sum(1, keepdim=True)

    rows, columns = map(matrix, like.shape[-2:])
    return lambda images: rows @ images @ columns.T
