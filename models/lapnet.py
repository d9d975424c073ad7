"""LAPNet: a network that finds the local all-pass filter between two tapered k-space patches.

It reads the patches' powers and cross-spectrum, beside those of the whole image, and gives each
frequency a weight. The flow at the patch's centre, and its precision, follow in closed form
(`core.motion.lap.patches`). So it need not learn what a shift does to phase, and a pointwise perceptron
takes the place of the convolutional network of Küstner et al. (IEEE TMI 40:3686, 2021).

The one forward pass runs on PyTorch tensors in training, and on NumPy or CuPy arrays in use, which
spares a chain the seconds that importing PyTorch takes.
"""

from collections.abc import Mapping
from functools import partial
from math import log2
from typing import Any

import numpy as np

from mocostream.core.arrays import Array
from mocostream.core.motion.lap.kspace import Weigh
from mocostream.core.motion.lap.patches import FREQUENCIES, Patches, plain_weights, power
from mocostream.models.storage import Weights

BINS = len(FREQUENCIES)


def untrained(seed: int, width: int = 96, depth: int = 3) -> Weights:
    """Make a network of `depth` layers of `width` channels that starts as plain LAP registration."""
    rng, arrays = np.random.default_rng(seed), {}
    for layer in range(depth):
        local, overall = (width, width) if layer else (4 * BINS + 2, 2 * BINS + 3)
        arrays[f"local{layer}"] = rng.standard_normal((width, local)) * (2 / local) ** 0.5
        arrays[f"overall{layer}"] = rng.standard_normal((width, overall)) * (0.5 / overall) ** 0.5
        arrays[f"bias{layer}"] = np.zeros((width, 1))
    arrays["output"], arrays["output_bias"] = np.zeros((BINS + 1, width)), np.zeros((BINS + 1, 1))
    single = {name: array.astype(np.float32) for name, array in arrays.items()}
    return Weights("lapnet", {"width": width, "depth": depth}, single)


def _features(patches: Patches, xp: Any) -> tuple[Array, Array]:
    """Return local features (channel, image, patch) and overall ones (channel, image).

    They do not depend on the direction of motion. Factors and offsets only bring them near 1 in size.
    """
    (a, b), (c, d) = patches.common, patches.difference
    signal, mismatch = power(patches.common), power(patches.difference)
    usual_signal, usual_mismatch = signal.mean(2), mismatch.mean(2)
    both = signal * mismatch
    local = [
        0.3 * xp.log(signal / usual_signal[..., None]) + 0.5,
        0.3 * xp.log(mismatch / usual_mismatch[..., None]) + 0.5,
        (a * c + b * d) ** 2 / both - 0.5,
        signal / (signal + 4 * mismatch) - 0.5,
        xp.log(patches.history + 0.01) + 3,
    ]
    scale = xp.full_like(usual_signal[:1], log2(patches.size / 48))
    overall = [
        0.3 * xp.log(usual_signal / usual_mismatch),
        0.3 * xp.log(usual_signal) + 2,
        scale,
        local[-1].mean(2),
    ]
    return xp.concatenate(local), xp.concatenate(overall)


def forward(arrays: Mapping[str, Array], patches: Patches, xp: Any) -> tuple[Array, Array]:
    """Return weights (frequency, image, patch) and damping (image, patch); `xp` is numpy, cupy or torch."""
    local, overall = _features(patches, xp)
    shape = (-1, *local.shape[1:])
    for layer in range(sum(name.startswith("local") for name in arrays)):
        hidden = (arrays[f"local{layer}"] @ local.reshape(len(local), -1)).reshape(shape)
        hidden += (arrays[f"overall{layer}"] @ overall + arrays[f"bias{layer}"])[..., None]
        local = hidden.clip(0) + local if layer else hidden.clip(0)
        overall = local.mean(2)
    output = (arrays["output"] @ local.reshape(len(local), -1) + arrays["output_bias"]).reshape(shape)
    gain = xp.exp(6 * xp.tanh(output[:-1] / 6))
    return plain_weights(patches)[0] * gain, xp.exp(xp.tanh(output[-1]))


def weighting(weights: Weights, xp: Any) -> Weigh:
    """Return the network as the weighting rule of `register_kspace`."""
    return partial(forward, {name: xp.asarray(array) for name, array in weights.arrays.items()}, xp=xp)
