"""Measures of images, label maps and displacement fields.

Images are real, ([z,] y, x). Fields are (axis, [z,] y, x), and errors are in their unit. A `region` is a
boolean image.
"""

from collections.abc import Callable

from mocostream.core.arrays import Array, namespace, ratio, scipy_module
from mocostream.core.operators.fields import jacobian_determinant

WINDOW = 7
"""SSIM and UIQI compare images in a box of this many pixels a side."""


def tissue(truth: Array) -> Array:
    """Give the region that is brighter than a twentieth of the peak."""
    return truth > 0.05 * truth.max()


def rescaled(image: Array, truth: Array, region: Array | None = None) -> Array:
    """Scale `image` to fit `truth` by least squares in `region`, by default the tissue."""
    region = tissue(truth) if region is None else region
    return image * ratio((image * truth)[region].sum(), (image**2)[region].sum())


def nrmse(image: Array, truth: Array, region: Array | None = None) -> float:
    """Give the relative error in `region`, by default the tissue, after fitting one scale."""
    region = tissue(truth) if region is None else region
    error = rescaled(image, truth, region) - truth
    return float(((error[region] ** 2).sum() / (truth[region] ** 2).sum()) ** 0.5)


def squared_error(image: Array, truth: Array) -> Array:
    """Give the mean over all pixels. It also takes PyTorch tensors, and keeps their gradients."""
    return ((image - truth) ** 2).mean()


def similarity_map(image: Array, truth: Array, local_mean: Callable[[Array], Array], peak: float) -> Array:
    """Local structural similarity (Wang et al. 2004), for arrays or PyTorch tensors.

    `peak`, the range of the images, sets the constants that steady it in flat regions.
    """
    a, b = local_mean(image), local_mean(truth)
    product, squares = a * b, a * a + b * b
    covariance = local_mean(image * truth) - product
    variances = local_mean(image * image + truth * truth) - squares
    dim, flat = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    return (2 * product + dim) / (squares + dim) * (2 * covariance + flat) / (variances + flat)


def _mean_similarity(image: Array, truth: Array, peak: float) -> float:
    def box_mean(array: Array) -> Array:
        inside = (slice(WINDOW // 2, -(WINDOW // 2)),) * array.ndim
        return scipy_module("ndimage", array).uniform_filter(array, WINDOW)[inside]

    return float(similarity_map(image.astype(float), truth.astype(float), box_mean, peak).mean())


def ssim(image: Array, truth: Array) -> float:
    """Mean structural similarity over the whole image, which must be on the scale of `truth`."""
    return _mean_similarity(image, truth, float(truth.max()))


def uiqi(image: Array, truth: Array) -> float:
    """Give the universal image quality index: SSIM with constants that only keep 0 / 0 at 1."""
    return _mean_similarity(image, truth, 1e-4 * float(truth.max()))


def dice(labels: Array, truth: Array) -> float:
    """Give the overlap of two label maps, with all labels but 0 pooled. Two empty maps agree."""
    total = int((labels > 0).sum() + (truth > 0).sum())
    return 2 * int(((labels == truth) & (truth > 0)).sum()) / total if total else 1.0


def folded_share(field: Array) -> float:
    """Give the share of pixels at which a field in pixels turns tissue inside out."""
    return float((jacobian_determinant(field) <= 0).mean())


def _mean_within(values: Array, region: Array | None) -> float:
    return float((values if region is None else values[region]).mean())


def end_point_error(field: Array, truth: Array, region: Array | None = None) -> float:
    """Give the mean length of the difference."""
    return _mean_within(((field - truth) ** 2).sum(0) ** 0.5, region)


def angular_error(field: Array, truth: Array, region: Array | None = None) -> float:
    """Give the mean angle in degrees between the vectors (field, 1) and (truth, 1), in pixels."""
    field, truth = field.astype(float), truth.astype(float)
    lengths = ((1 + (field**2).sum(0)) * (1 + (truth**2).sum(0))) ** 0.5
    xp = namespace(field)
    return _mean_within(xp.degrees(xp.arccos(((1 + (field * truth).sum(0)) / lengths).clip(-1, 1))), region)
