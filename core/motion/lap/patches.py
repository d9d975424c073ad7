"""Tapered k-space patches, and the all-pass filter that each of them supports.

Convolving k-space with a phase-modulated taper is windowing the zero-filled image, so a patch is the
small Fourier transform of a window. To first order, the all-pass filter exp(-2 pi i k.u) leaves the
residual difference(k) - u . gradient(k) in a patch. The flow u minimises its weighted squares, and the
weight of each frequency is all that remains to be chosen, by a rule or by a network.
The tapering follows Küstner et al., IEEE TMI 40:3686, 2021.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from mocostream.core.arrays import Array, namespace, scipy_module
from mocostream.core.motion.lap.nodes import NormalEquations

STRIDE = 4
"""The centres of patches lie this many pixels apart, and a window falls to zero as far from its centre."""

FREQUENCIES = [
    (ky, kx) for ky in range(4) for kx in range(-3, 4) if (ky, kx) >= (0, 0) and ky**2 + kx**2 <= 10
]
"""They count cycles a window. Images are real here, so half of the plane says everything."""

_DERIVATIVE = [0.024, -0.115, 0.327, -0.905, 0, 0.905, -0.327, 0.115, -0.024]
"""This filter differentiates to within 2% up to two thirds of the Nyquist frequency."""


@cache
def _transform() -> np.ndarray:
    """Return the windowed DFT (part and frequency, pixel), which sends the mean to frequency 0 alone."""
    y, x = (np.indices((2 * STRIDE - 1,) * 2).reshape(2, -1) - STRIDE + 1) * np.pi / STRIDE
    window = np.cos(y / 2) * np.cos(x / 2)
    window /= window.sum()
    waves = np.exp(-1j * np.array(FREQUENCIES) @ [y, x])
    waves[1:] -= (waves[1:] @ window)[:, None]
    return (np.concatenate([waves.real, waves.imag]) * window).astype(np.float32)


def taper(images: Array) -> Array:
    """Return real and imaginary patches (2, frequency, ..., y / STRIDE, x / STRIDE) of periodic images."""
    xp, (rows, columns) = namespace(images), images.shape[-2:]
    padded = xp.concatenate([images[..., -1:, :], images, images[..., :2, :]], -2)
    padded = xp.concatenate([padded[..., -1:], padded, padded[..., :2]], -1)
    offsets = range(2 * STRIDE - 1)
    pixels = xp.empty((len(offsets) ** 2, *images.shape[:-2], rows // STRIDE, columns // STRIDE), xp.float32)
    for index, (y, x) in enumerate((y, x) for y in offsets for x in offsets):
        pixels[index] = padded[..., y : y + rows - STRIDE + 1 : STRIDE, x : x + columns - STRIDE + 1 : STRIDE]
    return (xp.asarray(_transform()) @ pixels.reshape(len(pixels), -1)).reshape(2, -1, *pixels.shape[1:])


@dataclass(frozen=True)
class Patches:
    """This is the tapered k-space of image pairs, over all parallel planes of each pair.

    `common` and `difference` are (2, frequency, image, patch): what the reference and the moving image
    share, and the second minus the first. `gradient` holds `common`'s derivative along each axis.
    """

    common: Array
    difference: Array
    gradient: list[Array]
    history: Array
    """It says in pixels (2, image, patch) how sharply the field so far bends, and how far it last moved."""
    size: int
    """The images have this many pixels along their longest side."""

    def equations(self, weights: Array, damping: Array) -> tuple[list[list[Array]], list[Array]]:
        """Return the entries (image, patch) of precision = damping G^H W G and of rhs = G^H W difference.

        G is the gradient and W the `weights` (frequency, image, patch); `damping` (image, patch) shortens
        the flow. Arrays and PyTorch tensors both serve.
        """
        weighted = [weights * along for along in self.gradient]
        axes = range(len(weighted))
        upper = {
            (a, b): damping * (weighted[a] * self.gradient[b]).sum((0, 1)) for a in axes for b in axes[a:]
        }
        precision = [[upper[min(a, b), max(a, b)] for b in axes] for a in axes]
        return precision, [(along * self.difference).sum((0, 1)) for along in weighted]


def power(patches: Array) -> Array:
    """Return squared magnitudes (frequency, image, patch), kept above the rounding of images near 1."""
    return patches[0] ** 2 + patches[1] ** 2 + 1e-8


def plain_weights(patches: Patches) -> tuple[Array, Array]:
    """Choose weights and damping by rule: the more the images differ, the less a frequency counts."""
    mismatch = power(patches.difference)
    typical = mismatch.mean(2, keepdims=True)
    local = (mismatch / typical).mean(0)
    return 2 / (typical * (1 + local)), 1 + 0 * local


class Planes:
    """This holds the patches of images (image, [z,] y, x) in one orientation in 2D, and in three in 3D."""

    def __init__(self, common: Array, difference: Array, spacing: tuple[float, ...], history: Array) -> None:
        """`spacing` is the size of a pixel in the unit of the flows; `history` is (2, image, *nodes)."""
        xp, ndimage = namespace(common), scipy_module("ndimage", common)
        derivative = xp.asarray(_DERIVATIVE, xp.float32)
        gradient = [
            ndimage.correlate1d(common, derivative / step, axis, mode="wrap")
            for axis, step in enumerate(spacing, 1)
        ]
        stack = xp.stack([common, difference, *gradient[::-1]])
        self._nodes = tuple(side // STRIDE for side in common.shape[1:])
        views = [(stack, history)]
        if len(spacing) == 3:  # each node takes the two planes beside it
            turned = [(xp.moveaxis(stack, axis, 2), xp.moveaxis(history, axis, 2)) for axis in (2, 3, 4)]
            views = [(images[:, :, 1::2], past.repeat(2, 2)) for images, past in turned]
        self.patches = []
        for images, past in views:
            terms = xp.moveaxis(taper(images).reshape(2, len(FREQUENCIES), *stack.shape[:2], -1), 2, 0)
            past = past.reshape(2, len(common), -1)
            self.patches.append(Patches(terms[0], terms[1], list(terms[2:]), past, max(common.shape[1:])))

    def equations(self, weights: list[tuple[Array, Array]]) -> NormalEquations:
        """Sum the equations over the orientations, given the weights and damping of each one's patches."""
        parts = []
        for normal, (patches, chosen) in enumerate(zip(self.patches, weights, strict=True)):
            precision, rhs = patches.equations(*chosen)
            xp = namespace(rhs[0])
            matrices = xp.stack([xp.stack(row, 1) for row in precision], 1)
            parts.append(
                NormalEquations(self._on_nodes(matrices, normal), self._on_nodes(xp.stack(rhs, 1), normal))
            )
        return sum(parts[1:], parts[0])

    @staticmethod
    def on_patches(values: Array, normal: int) -> Array:
        """Give each patch of one orientation its node's `values` (image, axis, *nodes)."""
        if values.ndim == 5:
            values = namespace(values).moveaxis(values, normal - 3, -3).repeat(2, -3)
        return values.reshape(*values.shape[:2], -1)

    def _on_nodes(self, values: Array, normal: int) -> Array:
        if len(self._nodes) == 2:
            return values.reshape(*values.shape[:-1], *self._nodes)
        in_plane = self._nodes[:normal] + self._nodes[normal + 1 :]
        values = values.reshape(*values.shape[:-1], -1, 2, *in_plane).mean(-3)
        return namespace(values).moveaxis(values, -3, normal - 3)
