"""`mocostream benchmark batch`: how a batch's throughput grows with its workers."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Annotated

import typer

from mocostream.core.errors import Refusal
from mocostream.tools.benchmarks.tables import print_heading, print_row
from mocostream.tools.console import ChainOption


def command(
    chain: ChainOption = "rigid",
    files: Annotated[int, typer.Option(min=1)] = 16,
    slices: Annotated[int, typer.Option(min=1, help="In each file.")] = 2,
    matrix: Annotated[int, typer.Option(min=32)] = 256,
    workers: Annotated[int, typer.Option(min=2, help="The number to compare with one.")] = 2,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Time a folder of simulated 8-coil scans on one worker and on several, each held to one core."""
    if not hasattr(os, "sched_setaffinity") or len(cores := sorted(os.sched_getaffinity(0))) < workers:
        raise Refusal(f"this needs Linux and {workers} cores, to hold each worker to one")

    from mocostream.chains.loading import load_chain
    from mocostream.core.simulation.protocol import Protocol
    from mocostream.core.simulation.scan import simulate
    from mocostream.gadgets.io.raw_file import write_raw
    from mocostream.gadgets.io.simulated import simulated_messages
    from mocostream.tools.batching.cluster import local_cluster, run_jobs
    from mocostream.tools.batching.jobs import Job, run_job

    loaded = load_chain(chain)
    with TemporaryDirectory() as folder:
        raws = [Path(folder, f"{number}.h5") for number in range(files)]
        write_raw(raws[0], simulated_messages(simulate(Protocol(matrix=matrix, slices=slices, seed=seed))))
        for raw in raws[1:]:
            shutil.copy(raws[0], raw)
        jobs = [
            Job(raw, raw.with_suffix(".out.h5"), loaded, replace="everything", device="cpu") for raw in raws
        ]
        print_heading("Workers", "Start-up and warm-up, s", "Files, s", "Workers' CPU, s", "Slices/s", "Gain")
        rates = []
        for count in (1, workers):
            began = perf_counter()
            with local_cluster(count) as client:
                for address, core in zip(client.nthreads(), cores, strict=False):
                    client.run(hold_to_core, core, workers=[address])
                client.run(run_job, jobs[0])
                warm, busy = perf_counter(), -sum(client.run(process_time).values())
                for outcome in [each for finished in run_jobs(client, jobs) for each in finished]:
                    if outcome.error:
                        raise Refusal(outcome.error)
                seconds, busy = perf_counter() - warm, busy + sum(client.run(process_time).values())
            rates.append(files * slices / seconds)
            times = [f"{time:.1f}" for time in (warm - began, seconds, busy)]
            print_row(count, *times, f"{rates[-1]:.2f}", f"{rates[-1] / rates[0]:.2f}")


def hold_to_core(core: int) -> None:
    """Linux keeps an affinity for each thread, and new threads inherit it."""
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})
