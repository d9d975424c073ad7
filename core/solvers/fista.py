"""Proximal gradient steps with momentum (FISTA: Beck and Teboulle 2009), and a threshold that falls.

Where most of k-space is unmeasured, the prior must fill it. A threshold that starts at the level of the
aliasing does so in a third of the products that ADMM needs. The constants were set on simulated states.
"""

from mocostream.core.arrays import Array, inner, namespace, ratio, scipy_module
from mocostream.core.operators.base import LinearMap
from mocostream.core.solvers.admm import Prox

FIRST, LAST = 30, 1.5
"""The threshold falls geometrically between these multiples of the regularisation."""
MOMENTUM = 0.7
"""It is constant, because the threshold moves the goal with every step."""
CURVATURE = 1.1
"""Uneven sampling makes the normal operator this many times as steep as it is for a flat image."""


def fista(normal: LinearMap, rhs: Array, prox: Prox, regularisation: Array, iterations: int) -> Array:
    """Minimise <x, normal(x)> / 2 - Re <x, rhs> + regularisation * prior(x) for one image, as `admm` does.

    It takes one product an iteration, and one more that finds where motion has piled tissue up. Steps are
    shorter there, and everywhere once one has met a steeper slope than expected.
    """
    xp = namespace(rhs)
    pile = scipy_module("ndimage", rhs).maximum_filter(abs(normal(xp.ones_like(rhs))), 3, mode="wrap").clip(1)
    image, curvature = rhs / (CURVATURE * pile), CURVATURE
    previous = previous_product = 0 * rhs
    for iteration in range(iterations):
        product = normal(image)
        change, rise, momentum = image - previous, product - previous_product, MOMENTUM * (iteration > 0)
        curvature = xp.maximum(ratio(inner(change, rise), inner(change, pile * change)), curvature)
        previous, previous_product = image, product
        image = image + momentum * change + (rhs - product - momentum * rise) / (curvature * pile)
        if iteration + 1 < iterations:  # The last step gives back texture that the prior has taken.
            level = FIRST * (LAST / FIRST) ** (iteration / (iterations - 1))
            image = prox(image, regularisation * level, iteration)
    return image
