"""`mocostream benchmark gpu`: the warm time of each stage on a device, and its agreement with the CPU."""

from collections.abc import Callable
from time import perf_counter
from typing import Annotated, Any

import typer

from mocostream.tools.benchmarks.tables import print_heading, print_row
from mocostream.tools.console import Device, DeviceOption


def _warm(work: Callable[[], Any]) -> tuple[Any, float]:
    """Give the result, which must be on the host, and the better time of two runs after a first."""
    times = []
    for _ in range(3):
        began = perf_counter()
        result = work()
        times.append(perf_counter() - began)
    return result, min(times[1:])


def command(
    device: DeviceOption = Device.CUDA,
    slices: Annotated[int, typer.Option(min=1, help="Of the rigid scan.")] = 24,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Time the tracker, the chains and LAPNet on generated data, and compare their results with the CPU's."""
    from dataclasses import replace
    from functools import partial
    from importlib import import_module
    from importlib.util import find_spec

    import numpy as np

    from mocostream.chains.api import reconstruct
    from mocostream.chains.device import choose_device
    from mocostream.core.arrays import to_host
    from mocostream.core.blades.geometry import BladeGeometry
    from mocostream.core.motion.rigid.lattice import Lattice
    from mocostream.core.motion.rigid.tracking import Tracker
    from mocostream.core.simulation.scan import simulate
    from mocostream.core.simulation.textures import smooth_noise
    from mocostream.gadgets.io.simulated import simulated_messages
    from mocostream.models.registration import register
    from mocostream.tools.benchmarks.live_probes import running_server, timed_scan
    from mocostream.tools.benchmarks.protocols import NARROW_BLADES, RESTLESS_HEAD
    from mocostream.tools.benchmarks.recovery_peers import KnownMotion, run_sigpy

    taken = choose_device(device)
    libraries: dict[str, Any] = {"cpu": np, taken: import_module("cupy") if taken == "cuda" else np}
    single = simulate(replace(RESTLESS_HEAD, coils=1, oversampling=1, seed=seed))
    head = simulate(replace(RESTLESS_HEAD, slices=slices, seed=seed))
    volume = smooth_noise(np.random.default_rng(seed), 1, (144, 256, 256), 12)[0].clip(0)

    def track(place: str) -> np.ndarray:
        tracker = Tracker(Lattice(2.4, 20, np.radians(2), 15), 2, 0.01, 8)
        for shot, data in enumerate(libraries[place].asarray(single.data[0])):
            angle = np.pi * shot / single.protocol.shots
            poses = tracker.add(data, BladeGeometry(angle, single.protocol.grid.resized(*data.shape[1:])))
        return poses

    def chain(name: str, scan: Any) -> Callable[[str], np.ndarray]:
        messages = list(simulated_messages(scan))
        return lambda place: reconstruct(messages, name, device=place).corrected

    def lapnet(place: str) -> np.ndarray:
        reference = libraries[place].asarray(volume)
        return to_host(register(reference, libraries[place].roll(reference, 3, 1)[None], "lapnet"))

    stages = {
        "Viterbi step and error table, a blade": (track, single.protocol.shots),
        "`autofocus`": (chain("autofocus", simulate(replace(NARROW_BLADES, seed=seed))), 1),
        f"`rigid`, a slice of {slices}": (chain("rigid", head), slices),
        "`nonrigid`, a slice": (
            chain("nonrigid", simulate(replace(RESTLESS_HEAD, motion="breathing", seed=seed))),
            1,
        ),
        "LAPNet, 256 x 256 x 144": (lapnet, 1),
    }
    print_heading("Stage", f"Seconds on {taken}", "Difference from the CPU")
    for title, (work, count) in stages.items():
        result, seconds = _warm(partial(work, taken))
        expected = work("cpu") if taken == "cuda" else None
        difference = (
            "" if expected is None else f"{np.linalg.norm(result - expected) / np.linalg.norm(expected):.1e}"
        )
        print_row(title, f"{seconds / count:.4f}", difference)
    with running_server("--device", taken) as (_, address):
        messages = list(simulated_messages(simulate(replace(RESTLESS_HEAD, seed=seed))))
        print_row("live wait", f"{_warm(lambda: timed_scan(address, messages, 0.3))[0].wait_s:.4f}", "")
    if find_spec("sigpy"):
        print_row(
            "SigPy, motion given", f"{_warm(partial(run_sigpy, KnownMotion.of(head), taken))[1]:.4f}", ""
        )
