"""`mocostream benchmark attention`: does attention help, and where?"""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

MEASURES = {"Dice": ".3f", "SSIM": ".3f", "UIQI": ".3f", "squared error": ".4f", "folded share": ".1e"}
DEMONS_SMOOTHING = 1.0


def command(
    data: Annotated[list[Path] | None, typer.Argument(help="As for `mocostream train`.")] = None,
    test: Annotated[Path | None, typer.Option(help="Score on these, not on the held-out subjects.")] = None,
    steps: Annotated[int, typer.Option(min=0, help="For each placement; 0 trains none.")] = 600,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train the four placements of attention alike; score them beside the shipped network and Demons."""
    import numpy as np

    from mocostream.models.csa import untrained
    from mocostream.models.registration import register
    from mocostream.models.training.csa_task import CsaTask
    from mocostream.models.training.data import read_series, split
    from mocostream.models.training.loop import Schedule, train
    from mocostream.models.training.validation import score_pairs
    from mocostream.tools.benchmarks import registration_peers as peers
    from mocostream.tools.train import FOLDS, RECIPES, Model, Placement

    training, scored = split(read_series(data or []), FOLDS, 0)
    scored = read_series([test]) if test else scored

    def row(name: str, method: Any) -> None:
        seconds = []

        def timed(reference: np.ndarray, moving: np.ndarray) -> np.ndarray:
            began = time.perf_counter()
            field = method(reference, moving)
            seconds.append(time.perf_counter() - began)
            return field

        scores = score_pairs(scored, timed)
        cells = [format(scores[key], style) if key in scores else "" for key, style in MEASURES.items()]
        print(f"| {name} | {' | '.join(cells)} | {np.median(seconds):.3f} |", flush=True)

    def network(weights: Path | None, refine: bool) -> Any:
        return lambda still, moving: register(still, moving[None], "csa", weights=weights, refine=refine)[0]

    print(f"| Method | {' | '.join(MEASURES)} | s a pair |\n" + "|---" * (len(MEASURES) + 2) + "|")
    row("no registration", lambda reference, _: np.zeros((2, *reference.shape), np.float32))
    if peers.has_demons():
        row("Demons", partial(peers.demons, smoothing=DEMONS_SMOOTHING))
    row("shipped network alone", network(None, False))
    row("shipped network, refined", network(None, True))
    recipe = RECIPES[Model.CSA]
    schedule = Schedule(steps=steps, batch=recipe.batch, rate=recipe.rate, seed=seed)
    with TemporaryDirectory() as folder:
        blank = Path(folder, "untrained")
        untrained(seed, placement="none").write(blank)  # its fields are zero
        row("refinement alone", network(blank, True))
        for placement in Placement if steps else ():
            task, weights = (
                CsaTask(untrained(seed, placement=placement.value), training, [], "cpu"),
                Path(folder, placement),
            )
            list(train(task, schedule, weights.with_suffix(".checkpoint"), ""))
            task.weights().write(weights)
            row(f"attention: {placement}, {steps} steps", network(weights, False))
