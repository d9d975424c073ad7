"""`mocostream benchmark rigid`: time and image quality beside the peers that are installed."""

from pathlib import Path
from typing import Annotated

import typer

from mocostream.tools.benchmarks.tables import print_heading, print_row


def command(
    slices: Annotated[int, typer.Option(min=1, help="In the replayed file.")] = 12,
    repeats: Annotated[int, typer.Option(min=1, help="Of each timing; the median counts.")] = 3,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Replay three simulated scans on the CPU, start-up included, beside BART, SigPy and Pipe's method."""
    import subprocess
    import sys
    from dataclasses import replace
    from functools import partial
    from importlib.util import find_spec
    from shutil import which
    from tempfile import TemporaryDirectory
    from time import perf_counter

    import h5py
    import numpy as np

    from mocostream.core.metrics import nrmse, rescaled, ssim
    from mocostream.core.simulation.scan import simulate
    from mocostream.gadgets.io.raw_file import write_raw
    from mocostream.gadgets.io.simulated import simulated_messages
    from mocostream.tools.benchmarks.protocols import NARROW_BLADES, RESTLESS_HEAD, SCANNER_HEAD
    from mocostream.tools.benchmarks.recovery_peers import KnownMotion, Peer, best_weight, run_bart, run_sigpy

    def replay(raw: Path, chain: object) -> tuple[np.ndarray, float]:
        words = ["replay", raw, "-c", chain, "-o", raw.with_name("out.h5"), "--force", "--device", "cpu"]
        began = perf_counter()
        subprocess.run(
            [sys.executable, "-m", "mocostream.tools.cli", *map(str, words)], check=True, capture_output=True
        )
        seconds = perf_counter() - began
        with h5py.File(raw.with_name("out.h5")) as file:
            return file["dataset/image_0/data"][0, 0, 0], seconds / slices

    print_heading("Scan", "Method", "Motion", "Seconds a slice", "NRMSE", "SSIM")
    peers: dict[str, Peer] = {"BART `pics`": run_bart} if which("bart") else {}
    peers |= {"SigPy": run_sigpy} if find_spec("sigpy") else {}
    scans = {"200², 1 coil": NARROW_BLADES, "256², 8 coils": RESTLESS_HEAD, "T2 head": SCANNER_HEAD}
    for title, protocol in scans.items():
        scan = simulate(replace(protocol, slices=slices, seed=seed))
        given, truth = KnownMotion.of(scan), scan.truth[0]
        error = partial(nrmse, truth=truth, region=scan.brain[0] if protocol.contrast else None)
        with TemporaryDirectory() as folder:
            write_raw(raw := Path(folder, "raw.h5"), simulated_messages(scan))
            methods = {
                ("`rigid`", "found"): partial(replay, raw, "rigid"),
                ("Pipe 1999", "found"): partial(replay, raw, Path(__file__).with_name("pipe.yaml")),
            }
            for name, peer in peers.items():
                methods[name, "given"] = partial(peer, given, best_weight(peer, given, error))
            for names, method in methods.items():
                images, seconds = zip(*(method() for _ in range(repeats)), strict=True)
                figures = np.median(seconds), error(images[0]), ssim(rescaled(images[0], truth), truth)
                print_row(title, *names, *(f"{figure:.3f}" for figure in figures))
