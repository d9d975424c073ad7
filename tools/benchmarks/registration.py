"""`mocostream benchmark registration`: LAPNet and its peers on zero-filled images, against acceleration."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mocostream.core.errors import Refusal
from mocostream.tools.console import ForceOption, warn

if TYPE_CHECKING:
    from mocostream.tools.benchmarks.registration_cases import Scores

MEASURES = {"end-point error, px": ".2f", "angular error, degrees": ".1f", "SSIM": ".3f", "NRMSE": ".3f"}

Results = dict[str, dict[str, dict[int, "Scores"]]]
"""They are kept by sampling, method and acceleration."""


def _print_tables(results: Results) -> None:
    for sampling, methods in results.items():
        accelerations = list(next(iter(methods.values())))
        print(f"\n{sampling}: {' / '.join(MEASURES)}\n")
        print(f"| Method | {' | '.join(f'{each}x' for each in accelerations)} | CPU s a pair |")
        print("|---" * (len(accelerations) + 2) + "|")
        for method, scores in methods.items():
            cells = [" / ".join(map(format, each.measures, MEASURES.values())) for each in scores.values()]
            seconds = sum(each.seconds for each in scores.values()) / len(scores)
            print(f"| {method} | {' | '.join(cells)} | {seconds:.3f} |")


def _plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 0.6 + 2.8 * len(results)), layout="constrained")
    rows = figure.subplots(len(results), len(MEASURES), squeeze=False)
    for row, (sampling, methods) in zip(rows, results.items(), strict=True):
        for column, (axes, measure) in enumerate(zip(row, MEASURES, strict=True)):
            for method, scores in methods.items():
                axes.plot(
                    list(scores), [each.measures[column] for each in scores.values()], "o-", label=method
                )
            axes.set(title=f"{sampling}: {measure}", xlabel="acceleration", xscale="log")
            axes.set_xticks(list(scores), list(map(str, scores)))
            axes.minorticks_off()
            if column < 2:
                axes.set_ylim(0)
    figure.legend(*rows[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=8)
    figure.savefig(path, dpi=80)


def command(
    images: Annotated[
        list[Path] | None, typer.Argument(help="Anatomy, as for `mocostream train`; by default generated.")
    ] = None,
    pairs: Annotated[int, typer.Option(min=1, help="At each acceleration.")] = 4,
    matrix: Annotated[int, typer.Option(min=32)] = 256,
    accelerations: Annotated[list[int] | None, typer.Option("--acceleration", min=1, max=30)] = None,
    volume: Annotated[
        tuple[int, int, int] | None,
        typer.Option(metavar="Z Y X", help="Register volumes of this size instead."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="Run the methods whose name begins like this; may be repeated.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the results into this image file.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    force: ForceOption = False,
) -> None:
    """Errors of the fields between two undersampled motion states, and of the images that they align."""
    from mocostream.gadgets.io.staging import staged
    from mocostream.models.training.data import read_series
    from mocostream.tools.benchmarks import registration_cases as cases

    series = read_series(images or [])
    wanted, methods = tuple(text.lower() for text in only or [""]), {}
    for name, settings in cases.methods(with_chain=not volume).items():
        if name.lower().startswith(wanted) and settings:
            methods[name] = settings
        elif name.lower().startswith(wanted):
            warn(f"{name} is not installed, so it is left out")
    if not methods:
        raise Refusal("--only leaves no method to run")

    results: Results = {}
    with staged([plot] if plot else [], force=force) as paths:
        for sampling in ["3D Poisson disc"] if volume else ["radial", "Cartesian"]:
            results[sampling] = {name: {} for name in methods}
            for acceleration in accelerations or (2, 4, 8, 16, 30):
                drawn = [
                    cases.volume_pair(series, volume, acceleration, seed + draw)
                    if volume
                    else cases.slice_pair(series, sampling == "radial", matrix, acceleration, seed + draw)
                    for draw in range(pairs)
                ]
                for name, settings in methods.items():
                    scores = [cases.score(method, drawn) for method in settings]
                    results[sampling][name][acceleration] = min(scores, key=lambda each: each.measures[0])
        _print_tables(results)
        for path in paths:
            _plot(results, path)
