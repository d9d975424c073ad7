"""Compositive Demons (Vercauteren et al., NeuroImage 45:S61, 2009), which refine the network's fields.

The constants were chosen by the overlap of labels on the held-out subjects of the model card.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from mocostream.models.tensors import doubled, local_mean, warped

STEPS = (40, 20)
"""This many steps run at half of the resolution, and then at all of it."""

STEP_WIDTH, FIELD_WIDTH, SHADING_WIDTH = 2.0, 1.1, 32.0
"""Gaussians of these widths in pixels smooth each step, smooth the field, and match the brightness."""

FAINT_EDGE = 0.09
"""Edges that rise by less than this a pixel, in images of brightness 1, count for less."""


def _gaussian(like: Tensor, width: float) -> Callable[[Tensor], Tensor]:
    reach = int(4 * width)
    return local_mean(
        like, torch.exp(-0.5 * (torch.arange(-reach, reach + 1, device=like.device) / width) ** 2)
    )


def _demons(reference: Tensor, moving: Tensor, fields: Tensor, steps: int, shading_width: float) -> Tensor:
    smooth_step, smooth_field, shading = (
        _gaussian(moving, each) for each in (STEP_WIDTH, FIELD_WIDTH, shading_width)
    )
    brightness = shading(reference.abs()) + 0.02
    for _ in range(steps):
        aligned = warped(moving, fields)
        aligned = aligned * brightness / (shading(aligned.abs()) + 0.02)
        difference, slopes = reference - aligned, torch.cat(torch.gradient(aligned, dim=(3, 2)), 1)
        scale = slopes.square().sum(1, keepdim=True) + difference.square() / 4 + FAINT_EDGE**2
        step = smooth_step(2 * difference / scale * slopes)
        fields = smooth_field(step + warped(fields, step))
    return fields


def refined(reference: Tensor, moving: Tensor, fields: Tensor) -> Tensor:
    """Improve `fields` (frame, 2, y, x), in pixels, which lead from `reference` to `moving`."""
    small = [functional.avg_pool2d(each, 2) for each in (reference, moving, fields / 2)]
    coarse = _demons(small[0], small[1], small[2], STEPS[0], SHADING_WIDTH / 2)
    return _demons(reference, moving, doubled(coarse), STEPS[1], SHADING_WIDTH)
