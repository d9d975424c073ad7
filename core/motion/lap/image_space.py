"""Multi-scale Local All-Pass registration in image space (Gilliam and Blu, IEEE TIP 27:1010, 2018).

Around each pixel, a shift is an all-pass filter: one image filtered by f equals the other filtered by
f mirrored. With f a Gaussian times a linear function, that is one small linear system a pixel, and the
shift is twice the centroid of f.
"""

from mocostream.core.arrays import Array, namespace, ratio, scipy_module
from mocostream.core.operators.fields import compose, warp

HALF_WIDTHS = (16, 8, 4, 2, 1)
"""The filters halve in width, as in the paper. The first is the largest shift in pixels that is found."""


def all_pass_flow(reference: Array, moving: Array, half_width: int) -> tuple[Array, Array]:
    """Return the flow (axis, [z,] y, x) at one scale, and each pixel's confidence from 0 to 1."""
    xp, ndimage = namespace(reference), scipy_module("ndimage", reference)
    axes = range(reference.ndim)
    offset = xp.arange(-half_width, half_width + 1, dtype=xp.float32)
    bell = xp.exp(-0.5 * (4 * offset / (half_width + 2)) ** 2)
    bell /= bell.sum()
    ramp = offset * bell / (2 * (offset**2 * bell).sum())  # its coefficient is twice the centroid

    def filtered(image: Array, sloped: int | None) -> Array:
        for axis in axes:
            image = ndimage.correlate1d(image, ramp if axis == sloped else bell, axis)
        return image

    def nearby(values: Array) -> Array:
        return ndimage.uniform_filter(values, 2 * half_width + 1)

    even = filtered(reference - moving, None)
    odd = [filtered(reference + moving, axis) for axis in reversed(axes)]
    normal = xp.empty((*reference.shape, len(axes), len(axes)), xp.float32)
    for row in axes:
        for column in axes[row:]:
            normal[..., row, column] = normal[..., column, row] = nearby(odd[row] * odd[column])
    contrast = xp.trace(normal, axis1=-2, axis2=-1).clip(0)
    floor = 0.05 * contrast.mean() + 1e-12
    normal += (0.01 * (contrast + floor))[..., None, None] * xp.eye(len(axes), dtype=xp.float32)
    right = xp.stack([nearby(each * even) for each in odd], -1)
    flow = xp.moveaxis(xp.linalg.solve(normal, right[..., None])[..., 0], -1, 0)
    return flow, ((flow**2).sum(0) <= half_width**2) * contrast / (contrast + floor)


def register_images(reference: Array, moving: Array) -> Array:
    """Return the field (axis, [z,] y, x) in pixels from the magnitude of `reference` to that of `moving`."""
    xp, ndimage = namespace(reference), scipy_module("ndimage", reference)
    reference, moving = (
        ratio(each, each.mean()).astype(xp.float32) for each in (abs(reference), abs(moving))
    )
    field = xp.zeros((reference.ndim, *reference.shape), xp.float32)
    for half_width in HALF_WIDTHS:
        if 4 * half_width > max(reference.shape):
            continue
        # Slow changes of brightness are not motion.
        pair = [
            each - ndimage.gaussian_filter(each, 2 * half_width, truncate=2)
            for each in (reference, warp(moving, field, cubic=True))
        ]
        flow, confidence = all_pass_flow(pair[0], pair[1], half_width)
        widths = (0,) + (2 * half_width,) * reference.ndim
        sums = ndimage.gaussian_filter(
            xp.concatenate([confidence * flow, confidence[None]]), widths, truncate=2
        )
        field = compose(sums[:-1] / (sums[-1] + 0.01), field)
    return field
