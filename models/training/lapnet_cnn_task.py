"""The published LAPNet's loss: the squared end-point error at the centres of patches."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from mocostream.core.operators.fields import invert
from mocostream.models.lapnet_cnn import PATCH, comparable, register_patches, tapered
from mocostream.models.networks import network_of, weights_of
from mocostream.models.storage import Weights
from mocostream.models.training.data import Series
from mocostream.models.training.lapnet_pairs import SHAPE, training_batch, validation_errors

PAIRS = 3000
"""Patches come from this many fixed pairs, as from the paper's 7500: a pair costs as much as 50 patches."""
VALIDATION_STRIDE = 4


class LapnetCnnTask:
    def __init__(
        self, start: Weights, training: Sequence[Series], validation: Sequence[Series], device: str
    ) -> None:
        self.network = network_of(start, device)
        self._training, self._validation, self._device = training, validation, device
        self._pair = cache(self._drawn_pair)

    def _drawn_pair(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give padded images (2, y, x), the flow from the first to the second, and the tissue's pixels."""
        rng = np.random.default_rng([PAIRS, index])
        truth = training_batch(self._training, 1, rng.random() < 0.45, rng)
        pairs, flow = truth.pairs.swapped(), truth.fields[0]
        if rng.random() < 0.5:
            pairs, flow = truth.pairs, invert(flow)
        images = np.pad(comparable(pairs, SHAPE)[0], [(0, 0)] + [(PATCH // 2,) * 2] * 2)
        return images.astype(np.float16), flow.astype(np.float16), np.argwhere(truth.tissue[0]).astype("u1")

    def _patch(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw two patches (2, y, x) in one of eight orientations, and the flow (2,) at their centre."""
        images, flows, tissue = self._pair(int(rng.integers(PAIRS)))
        y, x = tissue[rng.integers(len(tissue))].tolist()
        along_x, along_y, order = (2 * rng.integers(2, size=3) - 1).tolist()
        patches = images[:, y : y + PATCH, x : x + PATCH][:, ::along_y, ::along_x]
        flow = flows[:, y, x] * (along_x, along_y)
        return (patches if order > 0 else patches.swapaxes(1, 2)), flow[::order]

    def loss(self, rng: np.random.Generator, batch: int) -> torch.Tensor:
        patches, flows = (
            torch.as_tensor(np.stack(column), dtype=torch.float32, device=self._device)
            for column in zip(*(self._patch(rng) for _ in range(batch)), strict=True)
        )
        return (self.network(tapered(patches)) - flows).square().sum(1).mean()

    def weights(self) -> Weights:
        return weights_of("lapnet-cnn", self.network)

    def validate(self) -> dict[str, float]:
        network = network_of(self.weights(), "cpu")
        return validation_errors(
            self._validation,
            {"": lambda pairs: register_patches(pairs.swapped(), network, VALIDATION_STRIDE)},
        )
