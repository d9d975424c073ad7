"""LAPNet as published (Küstner et al., IEEE TMI 40:3686, 2021): convolutions from k-space patches to flow.

A window slides over both images. The network reads the two spectra within it, and gives the flow at its
centre. Volumes are cut into three orthogonal sets of planes, of which two give each component.
"""

from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn import functional

from mocostream.core.arrays import Array, namespace, ratio, scipy_module
from mocostream.core.motion.lap.kspace import Pairs
from mocostream.core.motion.lap.spectra import Spectra
from mocostream.core.operators.fields import resize_fields

PATCH, SPREAD, LEAK = 33, 17, 0.1
"""As published: a patch has this many pixels a side, its flow holds for that many, and ReLUs leak so much."""
LAYERS = ((1, 7, 2), (2, 5, 2), (4, 5, 1), (8, 3, 1), (16, 3, 2), (16, 3, 1))
"""Each published convolution has these channels (as a multiple of the width), kernel size and stride."""
STRIDES = {2: 2, 3: 4}
"""Patches lie this far apart in images, as published, and in volumes, which would else take minutes."""
SIDE = 128
"""Images are registered at no more than this many pixels along the longest side, as in training."""
FAINT = 0.02
"""Patches are scaled to one contrast, unless theirs is below this share of the image's peak."""
PATCHES_AT_ONCE = 256


class LapnetCnn(nn.Sequential):
    """It takes spectra (patch, 4, 33, 33) to flows (patch, 2). A width of 64 gives the published size."""

    def __init__(self, width: int = 64) -> None:
        layers: list[nn.Module] = []
        given = 4
        for multiple, kernel, stride in LAYERS:
            convolution = nn.Conv2d(given, multiple * width, kernel, stride, kernel // 2)
            nn.init.kaiming_normal_(convolution.weight, LEAK)
            layers += [convolution, nn.LeakyReLU(LEAK, inplace=True)]
            given = multiple * width
        super().__init__(*layers, nn.MaxPool2d(5), nn.Conv2d(given, 2, 1), nn.Flatten())
        self.size = {"width": width}
        with torch.no_grad():
            first, *_, last = (each for name, each in self.named_parameters() if name.endswith("weight"))
            # The flow lies in the small difference between the patches, so the first filters start on that.
            common, difference = 0.3 * first[:, :2], 3 * first[:, 2:]
            first.copy_(torch.cat([common + difference, common - difference], 1))
            for each in [last, *(bias for name, bias in self.named_parameters() if name.endswith("bias"))]:
                each.zero_()


def tapered(patches: Tensor) -> Tensor:
    """Give the real and imaginary k-space (patch, 4, y, x) of real image patches (patch, 2, y, x).

    This is the whole image's k-space, convolved with the transform of a rectangular window and regridded.
    """
    patches = patches - patches.mean((2, 3), keepdim=True)
    patches = patches / (2 * (patches.square().mean((1, 2, 3), keepdim=True).sqrt() + FAINT / 2))
    spectra = torch.fft.fftshift(torch.fft.fft2(torch.fft.ifftshift(patches, (2, 3)), norm="ortho"), (2, 3))
    parts = torch.view_as_real(spectra).permute(0, 1, 4, 2, 3).flatten(1, 2)
    return parts.contiguous(memory_format=torch.channels_last)


def comparable(pairs: Pairs, shape: tuple[int, ...]) -> Array:
    """Give real images (pair, 2, *shape) of equal mean brightness, with peaks of about 1."""
    sides = (pairs.reference, pairs.reference_transfer), (pairs.moving, pairs.moving_transfer)
    xp, axes = namespace(pairs.moving), tuple(range(1, 1 + len(shape)))
    reference, moving = (Spectra(*side, shape).real_images(shape)[0] for side in sides)
    gain = ratio(*(abs(each).mean(axes, keepdims=True) for each in (reference, moving)))
    return xp.stack(xp.broadcast_arrays(reference, gain * moving), 1)


def _slid(network: LapnetCnn, plane: Tensor, stride: int) -> Tensor:
    """Give the flows (2, y, x) at every `stride`th pixel of a pair of images (2, y, x)."""
    windows = functional.pad(plane, (PATCH // 2,) * 4).unfold(1, PATCH, stride).unfold(2, PATCH, stride)
    patches = windows.permute(1, 2, 0, 3, 4).flatten(0, 1)
    flows = torch.cat([network(tapered(run)) for run in patches.split(PATCHES_AT_ONCE)])
    return flows.T.unflatten(1, windows.shape[1:3])


def _flows(network: LapnetCnn, images: Tensor, stride: int) -> Tensor:
    """Give the flows (axis, [z,] y, x) at every `stride`th pixel of a pair (2, [z,] y, x)."""
    if images.ndim == 3:
        return _slid(network, images, stride)
    flows = images.new_zeros((3, *(side // stride for side in images.shape[1:])))
    for rows, columns in combinations((1, 2, 3), 2):
        across = 6 - rows - columns
        found = [_slid(network, plane, stride) for plane in images.unbind(across)[::stride]]
        flows[[3 - columns, 3 - rows]] += torch.stack(found, across) / 2
    return flows


@torch.no_grad()
def register_patches(pairs: Pairs, network: LapnetCnn, stride: int | None = None) -> Array:
    """Return fields (pair, axis, [z,] y, x) in pixels, from each reference to its moving image."""
    xp, extent = namespace(pairs.moving), pairs.moving.shape[1:]
    stride = stride or STRIDES[len(extent)]
    scale = min(SIDE / max(extent), 1)
    # An even number of patches along each axis puts one of them on the central pixel.
    shape = tuple(2 * stride * max(1, round(side * scale / (2 * stride))) for side in extent)
    images = torch.from_dlpack(comparable(pairs, shape))
    flows = xp.from_dlpack(torch.stack([_flows(network, each, stride) for each in images]))
    box = (1, 1) + (2 * (SPREAD // 2 // stride) + 1,) * len(extent)
    return resize_fields(scipy_module("ndimage", flows).uniform_filter(flows / stride, box), extent)
