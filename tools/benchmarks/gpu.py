"""`mocostream benchmark gpu`: the warm time of each stage on a device, and its agreement with the CPU."""

from collections.abc import Callable
from time import perf_counter
from typing import Annotated, TypeVar

import typer

from mocostream.tools.benchmarks.tables import print_heading, print_row
from mocostream.tools.console import Device, DeviceOption

Result = TypeVar("Result")
LIVE = "live wait of a nodding head"


def _warm(work: Callable[[], Result]) -> tuple[Result, float]:
    """Give the result, which must be on the host, and the time of a second run."""
    work()
    began = perf_counter()
    return work(), perf_counter() - began


def command(
    device: DeviceOption = Device.CUDA,
    slices: Annotated[int, typer.Option(min=1, help="Of the rigid scan.")] = 24,
    matrix: Annotated[int, typer.Option(min=64, max=512)] = 256,
    only: Annotated[str, typer.Option(help="Run the stages whose title holds this text.")] = "",
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Time the tracker, the NUFFT, the chains and LAPNet on generated data, beside the CPU and the peers."""
    from dataclasses import replace
    from functools import partial

    import numpy as np

    from mocostream.chains.device import choose_device
    from mocostream.core.simulation.scan import simulate
    from mocostream.gadgets.io.simulated import simulated_messages
    from mocostream.tools.benchmarks.gpu_stages import stages
    from mocostream.tools.benchmarks.live_probes import running_server, timed_scan
    from mocostream.tools.benchmarks.protocols import SCANNER_HEAD

    taken, head = choose_device(device), replace(SCANNER_HEAD, matrix=matrix, slices=slices, seed=seed)
    print_heading("Stage", f"Seconds on {taken}", "On the CPU", "Difference")
    for title, prepare in stages(head).items():
        if only not in title:
            continue
        stage, beside = prepare(), ["", ""]
        result, seconds = _warm(partial(stage.run, taken))
        if taken == "cuda" and stage.on_cpu:
            expected, cpu_seconds = _warm(partial(stage.run, "cpu"))
            difference = np.linalg.norm(result - expected) / np.linalg.norm(expected)
            beside = [f"{cpu_seconds / stage.items:.4f}", f"{difference:.1e}"]
        print_row(title, f"{seconds / stage.items:.4f}", *beside)
    if only in LIVE:
        nodding = replace(head, motion="restless", shift_px=2, rotation_deg=4, nod_deg=4)
        messages = list(simulated_messages(simulate(nodding)))
        with running_server("--device", taken) as (_, address):
            print_row(LIVE, f"{timed_scan(address, messages, 3 / slices).wait_s:.4f}", "", "")
