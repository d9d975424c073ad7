"""`mocostream benchmark live`: latency and endurance of the server, measured from its socket."""

from typing import Annotated

import typer

from mocostream.tools.console import ChainOption, Device, DeviceOption


def heading(*titles: str) -> str:
    return f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|"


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
    from mocostream.core.simulation.protocol import Protocol
    from mocostream.core.simulation.scan import simulate
    from mocostream.gadgets.io.simulated import simulated_messages
    from mocostream.tools.benchmarks.live_probes import endure, running_server, timed_scan

    with running_server("--chain", chain, "--device", device) as (process, address):
        if repeats:
            print(heading("Coils", "Wait, s", "Pose, ms: median", "95%", "most", "NRMSE to replay"))
        for coils in (1, 8) if repeats else ():
            breathing = load_chain(chain).gives("fields")
            protocol = Protocol(
                matrix=matrix, coils=coils, seed=seed, motion="breathing" if breathing else "jerky"
            )
            messages = list(simulated_messages(simulate(protocol)))
            runs = [timed_scan(address, messages, pause) for _ in range(repeats)]
            wait = np.median([run.wait_s for run in runs])
            delays = [1000 * delay for run in runs for delay in run.pose_delays_s] or [np.nan]
            poses = " | ".join(f"{delay:.1f}" for delay in np.percentile(delays, [50, 95, 100]))
            difference = nrmse(runs[-1].pixels, reconstruct(messages, chain, device=device).corrected[0])
            print(f"| {coils} | {wait:.3f} | {poses} | {difference:.1e} |", flush=True)
        if soak:
            print("\n" + heading("Scans", "Broken off", "Answered", "MB: second tenth", "last tenth"))
        # A break costs a worker its life, so only the run without breaks can show a leak in a worker.
        for break_every in (10, 0) if soak else ():
            small = Protocol(matrix=64, coils=2, shots=8, shift_px=2, seed=seed)
            run = endure(process, address, list(simulated_messages(simulate(small))), soak, break_every)
            tenths = np.array_split(run.megabytes, min(10, soak))
            memory = " | ".join(f"{part.max():.0f}" for part in (tenths[:2][-1], tenths[-1]))
            print(f"| {soak} | {run.broken} | {run.answered} of {soak - run.broken} | {memory} |", flush=True)
