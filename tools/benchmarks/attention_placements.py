"""The thesis's comparison of the places for attention, on its own two networks at any size."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np

from mocostream.models.networks import untrained
from mocostream.models.training.data import Series
from mocostream.models.training.loop import Schedule, train
from mocostream.models.training.published_unet_task import PublishedUnetTask
from mocostream.tools.benchmarks.tables import print_heading, print_row

COMPARED = {"csa-sequence": ("none", "skips", "before", "after"), "csa-pair": ("none", "skips")}
"""The thesis compares these placements, in its sections 6.7.6 and 6.6.6."""
MEASURES = ("Dice", "SSIM", "Dice from blades")
BATCH, RATE = 4, 5e-3
PARTS = 5
"""A run is cut into this many parts. The loss has levelled if its means over the last two agree."""


def _trained(task: PublishedUnetTask, steps: int, seed: int) -> list[float]:
    """Give the mean loss over each of the last two parts of the run, and the measures."""
    schedule = Schedule(steps=steps, batch=BATCH, rate=RATE, seed=seed)
    with TemporaryDirectory() as folder:
        losses = [loss for _, loss in train(task, schedule, Path(folder, "checkpoint"), "")]
    length, scores = max(1, len(losses) // PARTS), task.validate()
    parts = losses[-2 * length :][:length], losses[-length:]
    return [*np.mean(parts, 1), *(scores.get(measure, np.nan) for measure in MEASURES)]


def compare(
    training: Sequence[Series], scored: Sequence[Series], steps: int, seeds: range, size: dict[str, int]
) -> None:
    """Print each figure's mean and standard deviation over the seeds. A seed also fixes the batches."""
    print_heading("Network", "Attention", "Loss, fourth fifth", "last fifth", *MEASURES, "CPU seconds")
    for model, placements in COMPARED.items():
        own = {name: value for name, value in size.items() if name != "frames" or model == "csa-sequence"}
        for placement in placements:
            began, runs = process_time(), []
            for seed in seeds:
                first = untrained(model, seed, placement=placement, **own)
                runs.append(_trained(PublishedUnetTask(first, training, scored, "cpu"), steps, seed))
            cells = [
                f"{each.mean():.4f} ± {each.std(ddof=int(len(seeds) > 1)):.4f}"
                if np.isfinite(each).all()
                else ""
                for each in np.transpose(runs)
            ]
            print_row(f"`{model}`", placement, *cells, f"{(process_time() - began) / len(seeds):.0f}")
