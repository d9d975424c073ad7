"""`mocostream benchmark verdict`: what the verdict says, against the true error of the image."""

from typing import Annotated

import typer

from mocostream.tools.benchmarks.tables import print_heading, print_row

LEVELS = ("still", "corrected", "doubtful", "uncorrected")


def command(
    heads: Annotated[int, typer.Option(min=1, help="Each is scanned once still and once moving.")] = 120,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Count the verdicts of the rigid chain on generated turbo-spin-echo scans, by their true error."""
    import numpy as np

    from mocostream.tools.benchmarks.verdict_cases import examine

    trials = [examine(np.random.default_rng([seed, head])) for head in range(heads)]
    groups = {"still": [trial.still for trial in trials]}
    for left, kind in enumerate(("moved in the slice", "left the slice")):
        for damage in ("as good as still", "degraded", "badly damaged"):
            chosen = [trial for trial in trials if trial.left_the_slice == left and trial.damage == damage]
            groups[f"{kind}, {damage}"] = [trial.moving for trial in chosen]
    print_heading("Scan", "Count", "Median NRMSE", *(f"`{level}`" for level in LEVELS))
    for name, outcomes in groups.items():
        errors, levels = [each.error for each in outcomes], [each.level for each in outcomes]
        print_row(name, len(errors), f"{np.median(errors):.3f}" if errors else "", *map(levels.count, LEVELS))
    rise = max(trial.still.error / trial.error_without_correction for trial in trials) - 1
    print(
        f"\nAgainst recovery without motion or physics, a still scan's error changes by {rise:+.1%} at most."
    )
