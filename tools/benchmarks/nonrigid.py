"""`mocostream benchmark nonrigid`: the chains for dense motion, with and without their networks."""

from pathlib import Path
from typing import Annotated

import typer

from mocostream.tools.benchmarks.tables import print_heading, print_row


def command(
    films: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="Scan real series instead: .npz files whose array `stack` is (frame, y, x).",
        ),
    ] = None,
    scanner: Annotated[bool, typer.Option(help="Scan tissues with fat, echo trains and loop coils.")] = False,
    scans: Annotated[int, typer.Option(min=1, help="Simulated for each row; the mean counts.")] = 1,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Run the nonrigid, cine and attention chains on one core, also without network or refinement."""
    import numpy as np

    from mocostream.tools.benchmarks import nonrigid_cases as cases

    if films:
        print_heading("Series", "Chain", "Blades", *(f"Error ratio, {name}" for name in cases.VARIANTS))
        for path in cases.film_files(films):
            for chain, protocol in cases.FILMED:
                ratios = cases.score_film(path, chain, protocol)
                print_row(path.stem, f"`{chain}`", protocol.shots, *(f"{each:.3f}" for each in ratios))
        return
    if scanner:
        print_heading("Scan", "Verdicts", "NRMSE", "Uncorrected", "End-point error, px", "CPU seconds")
        for title, (chain, protocol) in cases.OF_TISSUES.items():
            scores = [cases.score_tissues(chain, protocol, seed + draw) for draw in range(scans)]
            *errors, seconds = np.mean([figures for _, figures in scores], 0)
            verdicts = ", ".join(f"`{level}`" for level in sorted({level for level, _ in scores}))
            print_row(title, verdicts, *(f"{each:.3f}" for each in errors), f"{seconds:.1f}")
        return
    print_heading("Scan", "Chain", "Variant", "NRMSE", "Uncorrected", "End-point error, px", "CPU seconds")
    for title, chain, protocol in cases.SIMULATED:
        figures = np.mean([cases.score_scan(chain, protocol, seed + draw) for draw in range(scans)], 0)
        for variant, (*errors, seconds) in zip([*cases.VARIANTS, cases.BEST_CASE], figures, strict=True):
            print_row(title, f"`{chain}`", variant, *(f"{each:.3f}" for each in errors), f"{seconds:.1f}")
