"""LAPNet's loss: the end-point error of the dense field, after each pass from coarse to fine."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from mocostream.core.motion.lap.kspace import Pairs, Pass, Weigh, passes
from mocostream.core.motion.lap.nodes import interpolate
from mocostream.core.motion.lap.patches import Patches, plain_weights
from mocostream.models.lapnet import forward
from mocostream.models.storage import Weights
from mocostream.models.training.data import Series
from mocostream.models.training.lapnet_pairs import SHAPE, TrainingBatch, training_batch, validation_errors

ERROR_FLOOR = 0.1
"""The loss is the logarithm of the error plus this many pixels, so that hard pairs do not drown the rest."""


def _loss_and_slope(field: np.ndarray, truth: TrainingBatch) -> tuple[float, np.ndarray]:
    """Return the loss of fields (image, 2, *nodes), and its derivative."""
    blocks = (field.shape[2], SHAPE[0] // field.shape[2], field.shape[3], -1)
    region = truth.tissue.reshape(len(field), 1, *blocks).mean((3, 5), np.float32) + 0.02
    region /= region.sum((2, 3), keepdims=True)
    error = field - truth.fields.reshape(len(field), 2, *blocks).mean((3, 5))
    length = np.sqrt((error**2).sum(1, keepdims=True) + 1e-4)
    mean = (region * length).sum((2, 3), keepdims=True) + ERROR_FLOOR
    return float(np.log(mean).mean()), region * error / (length * mean * len(field))


class LapnetTask:
    def __init__(
        self, start: Weights, training: Sequence[Series], validation: Sequence[Series], device: str
    ) -> None:
        self._start, self._training, self._validation, self._device = start, training, validation, device
        self.network = torch.nn.ParameterDict(
            {name: torch.tensor(start.arrays[name]) for name in sorted(start.arrays)}
        )
        self.network.to(device)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self._device)

    def _weigh(self, patches: Patches) -> tuple[np.ndarray, np.ndarray]:
        """Return the network's answer as arrays, and keep it as tensors for `_pass_loss`."""
        arrays = [patches.common, patches.difference, patches.history, *patches.gradient]
        common, difference, history, *gradient = map(self._tensor, arrays)
        self._patches = Patches(common, difference, gradient, history, patches.size)
        self._answer = forward(dict(self.network.items()), self._patches, torch)
        weights, damping = (each.detach().cpu().numpy() for each in self._answer)
        return weights, damping

    def _pass_loss(self, latest: Pass, truth: TrainingBatch) -> torch.Tensor:
        """The step solves a symmetric linear system, so its derivative takes one more such solve."""
        value, slope = _loss_and_slope(latest.field, truth)
        adjoint = latest.bending.solve(latest.equations.precision, slope)
        adjoint, step = (self._tensor(each).flatten(2) for each in (adjoint, latest.step))
        precision, rhs = self._patches.equations(*self._answer)
        imbalance = [rhs[a] - precision[a][0] * step[:, 0] - precision[a][1] * step[:, 1] for a in (0, 1)]
        linearised = (adjoint * torch.stack(imbalance, 1)).sum()
        return value + linearised - linearised.detach()

    def loss(self, rng: np.random.Generator, batch: int) -> torch.Tensor:
        truth = training_batch(self._training, batch, rng.random() < 0.45, rng)
        losses = torch.stack([self._pass_loss(latest, truth) for latest in passes(truth.pairs, self._weigh)])
        shares = torch.arange(1.0, len(losses) + 1, device=self._device)
        return (shares * losses).sum() / shares.sum()

    def weights(self) -> Weights:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.network.state_dict().items()}
        return replace(self._start, arrays=arrays)

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        def fields(weigh: Weigh, pairs: Pairs) -> np.ndarray:
            return interpolate(list(passes(pairs, weigh))[-1].field, SHAPE, to_pixels=True)

        methods = {"": partial(fields, self._weigh), ", plain LAP": partial(fields, plain_weights)}
        return validation_errors(self._validation, methods)
