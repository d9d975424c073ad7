"""`mocostream benchmark live`: latency and endurance of the server, measured from its socket."""

from dataclasses import replace
from shutil import which
from typing import Annotated

import typer

from mocostream.tools.benchmarks.tables import print_heading, print_row
from mocostream.tools.console import ChainOption, Device, DeviceOption


def command(
    chain: ChainOption = "rigid",
    matrix: Annotated[int, typer.Option(min=32)] = 256,
    pause: Annotated[float, typer.Option(min=0, help="Seconds between blades.")] = 0.3,
    repeats: Annotated[int, typer.Option(min=0, help="Timed scans for each number of coils.")] = 3,
    soak: Annotated[int, typer.Option(min=0, help="Small scans in each endurance run.")] = 200,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: DeviceOption = Device.AUTO,
) -> None:
    """Time a server on loopback from the last line to the image, then send it scan after scan."""
    import numpy as np

    from mocostream.chains.api import reconstruct
    from mocostream.chains.loading import load_chain
    from mocostream.core.metrics import nrmse
    from mocostream.core.simulation.scan import simulate
    from mocostream.gadgets.io.simulated import simulated_messages
    from mocostream.tools.benchmarks.live_probes import endure, running_server, timed_scan
    from mocostream.tools.benchmarks.protocols import SCANNER_HEAD
    from mocostream.tools.benchmarks.recovery_peers import KnownMotion, run_bart

    protocol = replace(SCANNER_HEAD, matrix=matrix, seed=seed)
    if load_chain(chain).gives("fields"):
        protocol = replace(protocol, motion="breathing")
    with running_server("--chain", chain, "--device", device) as (process, address):
        if repeats:
            print_heading("Coils", "Wait, s", "BART, s", "Pose, ms: median", "95%", "most", "NRMSE to replay")
        for coils in (1, 8) if repeats else ():
            scan = simulate(replace(protocol, coils=coils))
            messages = list(simulated_messages(scan))
            runs = [timed_scan(address, messages, pause) for _ in range(repeats)]
            delays = [1000 * delay for run in runs for delay in run.pose_delays_s] or [np.nan]
            print_row(
                coils,
                f"{np.median([run.wait_s for run in runs]):.3f}",
                f"{run_bart(KnownMotion.of(scan))[1]:.2f}" if which("bart") else "not installed",
                *(f"{delay:.1f}" for delay in np.percentile(delays, [50, 95, 100])),
                f"{nrmse(runs[-1].pixels, reconstruct(messages, chain, device=device).corrected[0]):.1e}",
            )
        if not soak:
            return
        print_heading("Scans", "Broken off", "Answered", "MB: second tenth", "last tenth")
        small = list(simulated_messages(simulate(replace(protocol, matrix=64, coils=2, shots=8, shift_px=2))))
        # A break costs a worker its life, so only the run without breaks can show a leak in a worker.
        for break_every in (10, 0):
            run = endure(process, address, small, soak, break_every)
            tenths = np.array_split(run.megabytes, min(10, soak))
            memory = (f"{part.max():.0f}" for part in (tenths[:2][-1], tenths[-1]))
            print_row(soak, run.broken, f"{run.answered} of {soak - run.broken}", *memory)
