"""`mocostream inspect`: say how a raw file is understood."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mocostream.core.errors import Refusal
from mocostream.tools.console import (
    ForceOption,
    GroupOption,
    NoiseOption,
    RawArgument,
    SequenceOption,
    SetOption,
    warn,
)

if TYPE_CHECKING:
    import numpy as np

    from mocostream.gadgets.io.sources import RawScan
    from mocostream.gadgets.messages import Message
    from mocostream.gadgets.sorting.conventions import Conventions

PLOTTED_READOUTS = 2000


def command(
    raw: RawArgument,
    plot: Annotated[
        Path | None, typer.Option(help="A .png, .svg or .pdf file for the first image's trajectory.")
    ] = None,
    settings: SetOption = None,
    noise: NoiseOption = None,
    group: GroupOption = None,
    sequence: SequenceOption = None,
    force: ForceOption = False,
) -> None:
    """Print how a raw file is understood. --set takes the parameters of accumulate_shots."""
    from mocostream.chains.loading import load_chain
    from mocostream.gadgets.io.sources import input_files, naming, open_raw
    from mocostream.gadgets.io.staging import staged
    from mocostream.gadgets.sorting.conventions import Conventions

    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise Refusal(f"{plot}: a plot is a .png, .svg or .pdf file")
    gadgets = load_chain("sense", settings or []).gadgets
    conventions = next(gadget for gadget in gadgets if isinstance(gadget, Conventions))
    with staged([plot] if plot else [], input_files(raw, noise, sequence), force) as paths:
        with open_raw(raw, noise, group, sequence) as scan, naming(raw):
            shots = _report(scan, conventions)
        for path in paths:
            _plot(shots, path)


def _say(topic: str, finding: str) -> None:
    print(f"{topic:<19}{finding}", flush=True)


def _counted(messages: Iterable["Message"], census: Counter[str]) -> Iterator["Message"]:
    from mocostream.gadgets.messages import Readouts
    from mocostream.gadgets.mrd.records import Flag, flagged
    from mocostream.gadgets.sorting.screening import NOT_IMAGE_DATA

    for message in messages:
        if isinstance(message, Readouts):
            census["in all"] += len(message.heads)
            for flag in NOT_IMAGE_DATA | Flag.CALIBRATION | Flag.REVERSE:
                census[str(flag.name).lower().replace("_", " ")] += int(flagged(message.heads, flag).sum())
        yield message


def _report(raw: "RawScan", conventions: "Conventions") -> list["np.ndarray"]:
    """Print the findings, also those made before a refusal, and give the k of the first image's shots."""
    from mocostream.gadgets.messages import Key, Notice, Shot, View
    from mocostream.gadgets.prepare.whiten_noise import WhitenNoise
    from mocostream.gadgets.sorting.description import describe_grid, describe_layout
    from mocostream.gadgets.sorting.scan import ScanSorter

    census: Counter[str] = Counter()
    counts: Counter[Key] = Counter()
    firsts: dict[int, tuple[View, int]] = {}
    scan, plotted = ScanSorter(raw.header, conventions), []
    try:
        for message in scan.sort(WhitenNoise()(_counted(raw, census))):
            if isinstance(message, Notice):
                warn(message)
            elif isinstance(message, Shot):
                firsts.setdefault(message.key.encoding, (message.view, len(message.data)))
                counts[message.key] += 1
                if message.key == next(iter(counts)):
                    plotted.append(message.k[message.measured.any(1)])
    finally:
        _say("readouts read", ", ".join(f"{count} {kind}" for kind, count in census.items() if count))
    _say("noise", "estimated from the data" if scan.colouring is None else "from the noise scan")
    for index, (view, coils) in sorted(firsts.items()):
        keys = [key for key in counts if key.encoding == index]
        varying = [
            (name, len(set(values)))
            for name, values in zip(Key._fields, zip(*keys, strict=True), strict=True)
        ]
        fewest, most = min(counts[key] for key in keys), max(counts[key] for key in keys)
        print(f"\nencoding {index}")
        for topic, finding in describe_layout(scan.sorters[index].layout):
            _say(topic, finding)
        _say("coils", str(coils))
        _say(
            "images", ", ".join([str(len(keys)), *(f"{n} values of {name}" for name, n in varying if n > 1)])
        )
        _say("shots in an image", str(most) if fewest == most else f"{fewest} to {most}")
        _say("recovered on", describe_grid(view.grid))
        _say("delivered on", describe_grid(view.output))
    return plotted


def _plot(shots: list["np.ndarray"], path: Path) -> None:
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

    if not shots:
        raise Refusal("the scan has no complete shot to plot")
    lines = [(index, 1000 * line[:, :2]) for index, k in enumerate(shots) for line in k]
    if len(shots) == 1:
        lines = [(index, line) for index, (_, line) in enumerate(lines)]
    order, paths = zip(*lines[:: 1 + len(lines) // PLOTTED_READOUTS], strict=True)
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    drawn = axes.add_collection(LineCollection(paths, array=order, linewidths=0.6))
    axes.autoscale()
    axes.set(aspect="equal", xlabel="k along read_dir, cycles/m", ylabel="k along phase_dir, cycles/m")
    figure.colorbar(drawn, label="shot" if len(shots) > 1 else "readout")
    figure.savefig(path, dpi=130)
