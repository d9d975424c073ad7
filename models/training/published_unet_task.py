"""Training of the published attention networks, on half a heartbeat from end-diastole to end-systole."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch

from mocostream.core.fourier import resample, to_image, to_kspace
from mocostream.core.motion.lap.kspace import Pairs
from mocostream.core.operators.fields import compose, invert, warp
from mocostream.core.simulation.protocol import GOLDEN_ANGLE
from mocostream.core.simulation.random_objects import organs, smooth_flow
from mocostream.core.simulation.undersampling import blade_transfers
from mocostream.models.networks import network_of, weights_of
from mocostream.models.published_unet import SequenceNetwork, register_frames, scaled
from mocostream.models.storage import Weights
from mocostream.models.tensors import filtered
from mocostream.models.training.augment import SIDE, normalised, random_view, recontrasted, seen_through
from mocostream.models.training.csa_task import LossWeights, registration_loss
from mocostream.models.training.data import Series
from mocostream.models.training.lapnet_pairs import real_flow
from mocostream.models.training.validation import score_fields

PUBLISHED_LOSS = LossWeights(squared_error=3.1, smoothness=1.9, temporal=0.25, peak=1.0)
"""These are the thesis's 5e2, 150 and 10 over its 1e6, with its sums over 112² pixels turned into means."""
GENERATED_SERIES = 200
BLADE_SHARE = 0.5
"""This share of the sequences is shown as blades, so that one network serves the thesis's two experiments."""


def half_cycle(series: Series, count: int) -> np.ndarray:
    """Give `count` frames (frame, y, x), evenly spaced from the first to the one least like it.

    Frames between the two of a pair are morphed along the flow that Local All-Pass registration finds.
    """
    frames = normalised(series.frames)
    last = int(abs(frames - frames[0]).sum((1, 2)).argmax())
    if len(frames) > 2 or count == 2:
        places = np.linspace(0, last, count)[:, None]
        shares = (1 - abs(places - np.arange(len(frames)))).clip(0)
        return np.tensordot(shares.astype(np.float32), frames, 1)
    flow = real_flow(series) * min(frames.shape[1:])
    return np.stack(
        [
            (1 - time) * warp(frames[0], -time * flow) + time * warp(frames[last], (1 - time) * flow)
            for time in np.linspace(0, 1, count).tolist()
        ]
    )


@cache
def _blades(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Give the transfer functions of `count` blades a golden angle apart, as wide as covers k-space."""
    return blade_transfers(shape, GOLDEN_ANGLE * np.arange(count), np.pi / (2 * count))


class PublishedUnetTask:
    def __init__(
        self, start: Weights, training: Sequence[Series], validation: Sequence[Series], device: str
    ) -> None:
        self.network, self._model, self._shape = (
            network_of(start, device),
            start.model,
            (start.size["side"],) * 2,
        )
        self._training, self._validation, self._device = training, validation, device
        self._frames = cache(self._resampled)

    def _resampled(self, index: int) -> np.ndarray:
        """Give the frames of a series at the network's size. A still image gets generated motion."""
        rng = np.random.default_rng([GENERATED_SERIES, index])
        series = self._training[index] if self._training else Series("", organs(rng, (SIDE, SIDE))[None])
        if len(series.frames) == 1:
            still = series.frames[0]
            series = Series(
                "", np.stack([still, warp(still, smooth_flow(rng, still.shape, len(still) / 16))])
            )
        return resample(half_cycle(series, self.network.frames), self._shape).real.astype(np.float32)

    def _sequence(self, rng: np.random.Generator) -> np.ndarray:
        frames, side = (
            self._frames(int(rng.integers(len(self._training) or GENERATED_SERIES))),
            self._shape[0],
        )
        return recontrasted(seen_through(frames, random_view(rng, 1.3) * (SIDE / side), rng, side), rng)

    def loss(self, rng: np.random.Generator, batch: int) -> torch.Tensor:
        """A sequence network may see blades, but is judged on the complete images."""
        network, sequences = self.network, np.stack([self._sequence(rng) for _ in range(batch)])
        shown = images = scaled(torch.as_tensor(sequences, device=self._device))
        if isinstance(network, SequenceNetwork):
            blades = torch.as_tensor(_blades(self._shape, network.frames), device=self._device)
            as_blades = torch.as_tensor(rng.random((batch, 1, 1, 1)) < BLADE_SHARE, device=self._device)
            shown = scaled(torch.where(as_blades, filtered(images, blades), images))
        fields = network(shown)
        length = fields.shape[1]
        reference = images[:, [network.reference] * length].flatten(0, 1)[:, None]
        moving = images[:, -length:].flatten(0, 1)[:, None]
        return registration_loss(reference, moving, fields.flatten(0, 1), length, PUBLISHED_LOSS)

    def weights(self) -> Weights:
        return weights_of(self._model, self.network)

    def validate(self) -> dict[str, float]:
        """Score the field from the first frame to the last, which for a sequence leads through the middle."""
        network = network_of(self.weights(), "cpu")

        def field_of(as_blades: bool, pair: Series) -> np.ndarray:
            frames, middle = half_cycle(pair, network.frames), network.reference
            if as_blades:
                frames = to_image(to_kspace(frames) * _blades(frames.shape[1:], len(frames))).real
            fields = register_frames(Pairs(frames[[middle]], np.delete(frames, middle, 0)), network)
            return compose(invert(fields[0]), fields[-1]) if len(fields) > 1 else fields[0]

        figures = score_fields(self._validation, partial(field_of, False))
        if isinstance(network, SequenceNetwork):
            from_blades = score_fields(self._validation, partial(field_of, True))
            figures |= {f"{measure} from blades": value for measure, value in from_blades.items()}
        return figures
