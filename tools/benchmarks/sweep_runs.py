"""One case of the sweep: its scan, and its cost through one interface."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from time import perf_counter

import psutil

from mocostream.chains.chain import Chain
from mocostream.core.simulation.continuous import simulate_continuous
from mocostream.core.simulation.continuous_protocol import ContinuousProtocol
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.io.continuous import continuous_messages
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Message, Readouts
from mocostream.gadgets.mrd.records import Flag, flagged
from mocostream.tools.benchmarks.live_probes import running_server

SAMPLING_S = 0.05
FEWEST_LINES = 16
"""Narrower blades share too little of k-space to be registered."""
SPOKES = 32
PYTHON_CALL = (
    "import sys; from mocostream.chains.api import reconstruct; "
    "reconstruct(sys.argv[1], sys.argv[2], device=sys.argv[3])"
)


def write_scan(
    path: Path,
    chain: Chain,
    seed: int,
    *,
    matrix: int,
    coils: int,
    blades: int,
    slices: int,
    repetitions: int,
) -> None:
    """Write a scan that suits the chain.

    For `cine`, each blade is a motion state of radial spokes. A continuous scan has as many spokes; its
    slices are partitions, and repetitions make it longer.
    """
    if chain.gives("gating"):
        stars = ContinuousProtocol(
            matrix=matrix, coils=coils, partitions=slices, fineness=1, step_px=1, seed=seed
        )
        stars = replace(stars, lines=blades * SPOKES * repetitions, duration_s=stars.duration_s * repetitions)
        return write_raw(path, continuous_messages(simulate_continuous(stars)))
    protocol = Protocol(
        matrix=matrix, coils=coils, shots=blades, slices=slices, shift_px=matrix / 40, seed=seed
    )
    protocol = replace(protocol, lines=max(FEWEST_LINES, 2 * (matrix // blades)))
    if chain.gives("fields"):
        protocol = replace(protocol, motion="breathing")
    if chain.name == "cine":
        protocol = replace(protocol, sampling="radial", lines=SPOKES)
    scan = simulate(protocol)

    def repeated() -> Iterator[Message]:
        for repetition in range(repetitions):
            for message in simulated_messages(scan):
                if isinstance(message, Readouts) and not flagged(message.heads, Flag.NOISE).any():
                    message.heads["idx"]["repetition"] = repetition
                    yield message
                elif repetition == 0:
                    yield message

    write_raw(path, repeated())


def measure(interface: str, raw: Path, chain: str, device: str) -> str:
    """Give a cell of the table. For the server, its own processes are watched and not the client."""
    program = [sys.executable, "-m", "mocostream.tools.cli"]
    with ExitStack() as stack:
        folder, errors = stack.enter_context(TemporaryDirectory()), stack.enter_context(TemporaryFile("w+"))
        replay, server = [*program, "replay", raw, "-o", f"{folder}/out.h5"], None
        if interface == "python":
            words = [sys.executable, "-c", PYTHON_CALL, raw, chain, device]
        elif interface == "server":
            server, address = stack.enter_context(running_server("--chain", chain, "--device", device))
            words = [*replay, "-c", "default", "--to", address]
        else:
            words = [*program, "batch", raw.parent, "-o", folder] if interface == "batch" else replay
            words += ["-c", chain, "--device", device]
        usage, began = Usage(), perf_counter()
        earlier_cpu_s = usage.sample(server.pid) if server else 0
        process = stack.enter_context(
            subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL, stderr=errors)
        )
        while process.returncode is None:
            cpu_s = usage.sample((server or process).pid) - earlier_cpu_s
            with suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLING_S)
        if process.returncode:
            errors.seek(0)
            return f"failed: {' '.join(errors.readlines()[-1:]).strip() or process.returncode}"
        return f"{perf_counter() - began:.1f} s, {cpu_s:.1f} s, {usage.peak_bytes / 1e6:.0f} MB"


class Usage:
    """This tells what a process and its descendants have used, as far as sampling shows it."""

    def __init__(self) -> None:
        self.peak_bytes = 0
        self._cpu_s: dict[int, float] = {}

    def sample(self, pid: int) -> float:
        """Take a sample, and give the CPU time so far."""
        resident, root = 0, psutil.Process(pid)
        for member in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                resident += member.memory_info().rss
                self._cpu_s[member.pid] = sum(member.cpu_times()[:2])
        self.peak_bytes = max(self.peak_bytes, resident)
        return sum(self._cpu_s.values())
