"""LAPNet's loss: the end-point error of the dense field, after each pass from coarse to fine."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from mocostream.core.motion.lap.kspace import Pairs, Pass, Weigh, passes
from mocostream.core.motion.lap.nodes import interpolate
from mocostream.core.motion.lap.patches import Patches, Planes, plain_weights
from mocostream.models.lapnet import forward, weighting
from mocostream.models.storage import Weights
from mocostream.models.training.augment import SIDE
from mocostream.models.training.data import Series
from mocostream.models.training.lapnet_mix import KINDS, LapnetMix
from mocostream.models.training.lapnet_pairs import TrainingBatch, validation_errors

ERROR_FLOOR = 0.1
"""The loss is the logarithm of the error plus this many 128ths of the view, so no hard pair rules."""
COMPLETE_SHARE = 0.4
"""This share of the batches has complete references."""


def _loss_and_slope(field: np.ndarray, truth: TrainingBatch) -> tuple[float, np.ndarray]:
    """Return the loss of fields (image, axis, *nodes), and its derivative."""
    shape, space = truth.tissue.shape[1:], tuple(range(2, field.ndim))
    blocks = [
        size for nodes, side in zip(field.shape[2:], shape, strict=True) for size in (nodes, side // nodes)
    ]
    within, pixel = tuple(2 * axis - 1 for axis in space), max(shape) / SIDE
    region = truth.tissue.reshape(len(field), 1, *blocks).mean(within, np.float32) + 0.02
    region /= region.sum(space, keepdims=True)
    error = field - truth.fields.reshape(*field.shape[:2], *blocks).mean(within)
    length = np.sqrt((error**2).sum(1, keepdims=True) + 1e-4 * pixel**2)
    mean = (region * length).sum(space, keepdims=True) + ERROR_FLOOR * pixel
    return float(np.log(mean / pixel).mean()), region * error / (length * mean * len(field))


class LapnetTask:
    def __init__(
        self, start: Weights, training: Sequence[Series], validation: Sequence[Series], device: str
    ) -> None:
        self._start, self._validation, self._device = start, validation, device
        self._mix = LapnetMix(training)
        self._answers: list[tuple[Patches, tuple[torch.Tensor, torch.Tensor]]] = []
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
        tensors = Patches(common, difference, gradient, history, patches.size)
        self._answers.append((tensors, forward(dict(self.network.items()), tensors, torch)))
        weights, damping = (each.detach().cpu().numpy() for each in self._answers[-1][1])
        return weights, damping

    def _pass_loss(self, latest: Pass, truth: TrainingBatch) -> torch.Tensor:
        """The step solves a symmetric linear system, so its derivative takes one more such solve."""
        value, slope = _loss_and_slope(latest.field, truth)
        on_nodes, linearised = (latest.bending.solve(latest.equations.precision, slope), latest.step), []
        for normal, (patches, answer) in enumerate(self._answers):
            adjoint, step = (self._tensor(Planes.on_patches(each, normal)) for each in on_nodes)
            precision, rhs = patches.equations(*answer)
            moved = [(torch.stack(row, 1) * step).sum(1) for row in precision]
            share = slope[0, 0].size / step.shape[2]
            linearised.append(share * (adjoint * (torch.stack(rhs, 1) - torch.stack(moved, 1))).sum())
        self._answers.clear()
        total = torch.stack(linearised).sum()
        return value + total - total.detach()

    def loss(self, rng: np.random.Generator, batch: int) -> torch.Tensor:
        kind = rng.choice(list(KINDS), p=list(KINDS.values()))
        truth = self._mix.batch(kind, batch, rng.random() < COMPLETE_SHARE, rng)
        losses = torch.stack([self._pass_loss(latest, truth) for latest in passes(truth.pairs, self._weigh)])
        shares = torch.arange(1.0, len(losses) + 1, device=self._device)
        return (shares * losses).sum() / shares.sum()

    def weights(self) -> Weights:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.network.state_dict().items()}
        return replace(self._start, arrays=arrays)

    def validate(self) -> dict[str, float]:
        """Errors are in pixels of a 128 x 128 image."""

        def fields(weigh: Weigh, pairs: Pairs) -> np.ndarray:
            return interpolate(list(passes(pairs, weigh))[-1].field, pairs.moving.shape[1:], to_pixels=True)

        rules = {"": weighting(self.weights(), np), ", plain LAP": plain_weights}
        methods = {name: partial(fields, rule) for name, rule in rules.items()}
        mix = LapnetMix(self._validation, seed=1)
        others = {kind: partial(mix.batch, kind, is_complete=False) for kind in KINDS if kind != "images"}
        return validation_errors(self._validation, methods, others)
