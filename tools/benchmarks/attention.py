"""`mocostream benchmark attention`: does attention help, and where?"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from mocostream.core.errors import Refusal

MEASURES = {
    "Dice": ".3f",
    "SSIM": ".3f",
    "UIQI": ".3f",
    "squared error": ".4f",
    "folded share": ".1e",
    "Dice from blades": ".3f",
}
DEMONS_SMOOTHING = 1.0


def command(
    data: Annotated[list[Path] | None, typer.Argument(help="As for `mocostream train`.")] = None,
    test: Annotated[Path | None, typer.Option(help="Score on these, not on the held-out subjects.")] = None,
    steps: Annotated[int, typer.Option(min=0, help="For each placement; 0 trains none.")] = 500,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    published: Annotated[
        bool, typer.Option("--published", help="Compare the placements in the thesis's own networks instead.")
    ] = False,
    seeds: Annotated[int, typer.Option(min=1, help="With --published: runs of each placement.")] = 3,
    width: Annotated[int, typer.Option(min=2, help="With --published: as for `mocostream train`.")] = 8,
    depth: Annotated[int, typer.Option(min=1, help="With --published: likewise.")] = 3,
    side: Annotated[int, typer.Option(min=16, max=256, help="With --published: likewise.")] = 28,
    frames: Annotated[int, typer.Option(min=3, max=32, help="With --published: likewise.")] = 3,
) -> None:
    """Train the four placements of attention alike; score them beside the shipped network and Demons."""
    import numpy as np

    from mocostream.models.networks import untrained
    from mocostream.models.storage import load_weights
    from mocostream.models.training.csa_task import CsaTask
    from mocostream.models.training.data import read_series, split
    from mocostream.models.training.loop import Schedule, train
    from mocostream.models.training.validation import Registration, by_network, score_pairs
    from mocostream.tools.benchmarks import registration_peers as peers
    from mocostream.tools.benchmarks.attention_placements import compare
    from mocostream.tools.train import FOLDS, RECIPES, Model, Placement

    training, scored = split(read_series(data or []), FOLDS, 0)
    scored = read_series([test]) if test else scored
    if published:
        if not steps:
            raise Refusal("--published has no trained weights, so it needs --steps of 1 or more")
        size = {"width": width, "depth": depth, "side": side, "frames": frames}
        return compare(training, scored, steps, range(seed, seed + seeds), size)

    def row(name: str, register: Registration) -> None:
        seconds = []

        def timed(images: np.ndarray, coverages: np.ndarray | None) -> np.ndarray:
            began = time.perf_counter()
            field = register(images, coverages)
            seconds.append(time.perf_counter() - began)
            return field

        scores = score_pairs(scored, timed)
        scores |= {f"{key} from blades": value for key, value in score_pairs(scored, register, True).items()}
        cells = [format(scores[key], style) if key in scores else "" for key, style in MEASURES.items()]
        print(f"| {name} | {' | '.join(cells)} | {np.median(seconds):.3f} |", flush=True)

    print(f"| Method | {' | '.join(MEASURES)} | s a pair |\n" + "|---" * (len(MEASURES) + 2) + "|")
    row("no registration", lambda images, _: np.zeros(images.shape, np.float32))
    if peers.has_demons():
        row("Demons", lambda images, _: peers.demons(images[0], images[1], DEMONS_SMOOTHING))
    row("shipped network alone", by_network(load_weights("csa"), refine=False))
    row("shipped network, refined", by_network(load_weights("csa"), refine=True))
    # An untrained network's fields are zero.
    row("refinement alone", by_network(untrained("csa", seed, width=2, placement="none"), refine=True))
    recipe = RECIPES[Model.CSA]
    schedule = Schedule(steps=steps, batch=recipe.batch, rate=recipe.rate, seed=seed)
    for placement in Placement if steps else ():
        task = CsaTask(untrained("csa", seed, placement=placement.value), training, [], "cpu")
        with TemporaryDirectory() as folder:
            list(train(task, schedule, Path(folder, "checkpoint"), ""))
        row(f"attention: {placement}, {steps} steps", by_network(task.weights(), refine=False))
