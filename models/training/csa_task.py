"""Training of the attention network without labels, on pairs and on sequences of blades."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mocostream.core import metrics
from mocostream.core.motion.lap.spectra import Spectra
from mocostream.core.operators.fields import warp
from mocostream.core.simulation.protocol import GOLDEN_ANGLE
from mocostream.core.simulation.random_objects import body, organs, smooth_flow
from mocostream.core.simulation.textures import smooth_noise
from mocostream.core.simulation.undersampling import blade_transfers
from mocostream.models.csa import SIDES, Frames, balanced, improved
from mocostream.models.networks import network_of, weights_of
from mocostream.models.storage import Weights
from mocostream.models.tensors import doubled, exponential, filtered, local_mean, warped
from mocostream.models.training.augment import SIDE, normalised, random_view, recontrasted, seen_through
from mocostream.models.training.data import Series
from mocostream.models.training.scanned_blades import ScannedBlades
from mocostream.models.training.validation import by_network, score_pairs

CROP = 96
"""The images in a batch have this many pixels a side."""

SEQUENCE_SHARE = 0.4
SCANNED_SHARE = 0.15
"""This share of the steps shows the blades of one simulated scan, with a scanner's physics."""


@dataclass(frozen=True)
class LossWeights:
    """They stand beside a weight of 1 for 1 - SSIM, which takes images to reach `peak`."""

    squared_error: float
    smoothness: float
    temporal: float
    peak: float


LOSS = LossWeights(squared_error=50.0, smoothness=1.0, temporal=0.005, peak=2.0)


def registration_loss(
    reference: Tensor, moving: Tensor, fields: Tensor, length: int, weights: LossWeights = LOSS
) -> Tensor:
    """Add the dissimilarity after warping to the fields' differences in space and along each sequence."""
    aligned, box = warped(moving, fields), reference.new_ones(metrics.WINDOW)
    similarity = metrics.similarity_map(aligned, reference, local_mean(reference, box), peak=weights.peak)
    loss = 1 - similarity.mean() + weights.squared_error * metrics.squared_error(aligned, reference)
    loss = loss + weights.smoothness * sum(fields.diff(dim=axis).square().mean() for axis in (2, 3))
    if length > 1:
        loss = loss + weights.temporal * fields.unflatten(0, (-1, length)).diff(dim=1).square().mean()
    return loss


def _window(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Cut a random square from large frames, so that the network trains at the scale of its use."""
    side = min(*frames.shape[1:], SIDE * max(*frames.shape[1:], SIDES[1]) // SIDES[1])
    y, x = (rng.integers(size - side + 1) for size in frames.shape[1:])
    return frames[:, y : y + side, x : x + side]


def _sequence(series: Sequence[Series], length: int, rng: np.random.Generator) -> np.ndarray:
    """Draw (1 + length, CROP, CROP) a reference, and then frames in the order of time."""
    shape = (CROP, CROP)
    films = [each for each in series if len(each.frames) > length] or series
    frames = organs(rng, (SIDE, SIDE))[None]
    if series and rng.random() < 0.85:
        frames = _window(films[int(rng.integers(len(films)))].frames, rng)
    chosen = np.sort(rng.choice(len(frames), length + 1, replace=len(frames) <= length))
    chosen = np.roll(chosen, -rng.integers(length + 1))
    view = random_view(rng, widest=rng.choice([1.4, 2.6]))
    images = recontrasted(seen_through(normalised(frames[chosen]), view, rng, CROP), rng)
    if rng.random() < 0.35:
        images = images * body(rng, shape)
    if len(frames) <= length or rng.random() < 0.5:
        flow, phases = (
            smooth_flow(rng, shape, rng.uniform(0, 8)),
            np.linspace(0, rng.uniform(2, 4), length + 1),
        )
        images[1:] = [
            warp(image, flow * float(np.sin(at / 2)))
            for image, at in zip(images[1:], phases[1:], strict=True)
        ]
    return images * np.exp(0.15 * smooth_noise(rng, 1, shape, 0.7))


class CsaTask:
    def __init__(
        self, start: Weights, training: Sequence[Series], validation: Sequence[Series], device: str
    ) -> None:
        self.network = network_of(start, device)
        self._training, self._validation, self._device = training, validation, device
        self._scans = ScannedBlades(training, [CROP])

    def _scanned(self, rng: np.random.Generator) -> tuple[Frames, tuple[Tensor, Tensor]]:
        """Give the blades of a scan as the network sees them, and its complete images."""
        scan = self._scans.draw(rng, CROP)
        spectra, shape = Spectra(scan.images, scan.transfers, (CROP, CROP)), (CROP, CROP)
        blades, transfers, complete = (
            torch.as_tensor(each, device=self._device)[:, None]
            for each in (spectra.real_images(shape)[0], spectra.transfer(shape), scan.complete)
        )
        first, theirs = (blades[:1], transfers[:1]) if rng.random() < 0.5 else (complete[:1], None)
        shown = balanced(first.expand_as(blades[1:]), blades[1:])
        judged = balanced(complete[:1].expand_as(complete[1:]), complete[1:])
        return Frames(*shown, len(blades) - 1, theirs, transfers[1:]), judged

    def _filtered(self, rng: np.random.Generator, batch: int) -> tuple[Frames, tuple[Tensor, Tensor]]:
        """Give pairs or sequences of the series, the latter mostly as blades, and the complete images."""
        length = batch // int(rng.choice([1, 2])) if rng.random() < SEQUENCE_SHARE else 1
        images = np.stack([_sequence(self._training, length, rng) for _ in range(batch // length)])
        stack = torch.as_tensor(images, device=self._device)[:, :, None]
        reference, moving = balanced(stack[:, 0].repeat_interleave(length, 0), stack[:, 1:].flatten(0, 1))
        ours = theirs = None
        if length > 1 and rng.random() < 0.85:
            angles = rng.uniform(0, np.pi) + GOLDEN_ANGLE * np.arange(len(moving) + 1)
            transfers = blade_transfers((CROP, CROP), angles, rng.uniform(0.1, 0.45))
            blades = torch.as_tensor(transfers, device=self._device)[:, None]
            ours, theirs = blades[1:], blades[:1] if rng.random() < 0.3 else None
        noise = torch.as_tensor(rng.standard_normal((2, *moving.shape), np.float32), device=self._device)
        noise *= rng.uniform(0, 0.02)
        frames = Frames(
            filtered(reference + noise[0], theirs), filtered(moving + noise[1], ours), length, theirs, ours
        )
        return frames, (reference, moving)

    def loss(self, rng: np.random.Generator, batch: int) -> Tensor:
        """The network may see blades, but is judged on the complete images."""
        frames, complete = self._scanned(rng) if rng.random() < SCANNED_SHARE else self._filtered(rng, batch)
        velocities = None
        with torch.no_grad():
            for _ in range(rng.choice(3, p=[0.5, 0.35, 0.15])):
                velocities = improved(self.network, frames, velocities)
        fields = doubled(exponential(improved(self.network, frames, velocities)))
        return registration_loss(*complete, fields, frames.length)

    def weights(self) -> Weights:
        return weights_of("csa", self.network)

    def validate(self) -> dict[str, float]:
        alone, refined = (by_network(self.weights(), refine) for refine in (False, True))
        scores = {
            "network alone": score_pairs(self._validation, alone),
            "refined": score_pairs(self._validation, refined),
            "from blades": score_pairs(self._validation, alone, blades=True),
        }
        return {f"{measure}, {name}": value for name in scores for measure, value in scores[name].items()}
