"""The stages that `mocostream benchmark gpu` times. Each is prepared, and then run on "cpu" or "cuda"."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from mocostream.chains.api import reconstruct
from mocostream.core.arrays import Array, to_host
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.motion.rigid.lattice import Lattice
from mocostream.core.motion.rigid.tracking import Tracker
from mocostream.core.operators.nufft import TOLERANCE, Nufft
from mocostream.core.simulation.continuous import simulate_continuous
from mocostream.core.simulation.continuous_protocol import ContinuousProtocol
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.core.simulation.textures import smooth_noise
from mocostream.gadgets.io.continuous import continuous_messages
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Message
from mocostream.models.registration import register
from mocostream.tools.benchmarks.protocols import NARROW_BLADES, RESTLESS_HEAD
from mocostream.tools.benchmarks.recovery_peers import KnownMotion, run_sigpy


class Stage(NamedTuple):
    run: Callable[[str], np.ndarray]
    items: int = 1
    """The time is divided by this."""
    on_cpu: bool = True
    """If not, the CPU takes too long, or the library lacks it."""


def _uploaded(array: np.ndarray, device: str) -> Array:
    return import_module("cupy").asarray(array) if device == "cuda" else array


def _tracking(protocol: Protocol) -> Stage:
    scan = simulate(replace(protocol, coils=1, oversampling=1))

    def track(device: str) -> np.ndarray:
        tracker = Tracker(Lattice(2.4, 20, np.radians(2), 15), 2, 0.01, 8)
        for shot, data in enumerate(_uploaded(scan.data[0], device)):
            blade = BladeGeometry(np.pi * shot / protocol.shots, protocol.grid.resized(*data.shape[1:]))
            poses = tracker.add(data, blade)
        return poses

    return Stage(track, protocol.shots)


def _batched_nufft(images: Array, k: Array) -> Array:
    operator = Nufft(images.shape[1:], k, batch=1)
    return operator.adjoint(operator.forward(images))


def _sigpy_nufft(images: Array, k: Array) -> Array:
    sigpy, made = import_module("sigpy"), images.copy()
    for image, steps in zip(made, k[..., ::-1] * images.shape[-1], strict=True):
        image[:] = sigpy.nufft_adjoint(sigpy.nufft(image, steps, 2), steps, image.shape, 2) * image.size
    return made


def _cufinufft(images: Array, k: Array) -> Array:
    library, made = import_module("cufinufft"), images.copy()
    forward, adjoint = (
        library.Plan(kind, images.shape[1:], 1, TOLERANCE, sign, "complex64")
        for kind, sign in ((2, -1), (1, 1))
    )
    for image, points in zip(made, k.reshape(len(k), -1, 2) * np.float32(2 * np.pi), strict=True):
        for plan in (forward, adjoint):
            plan.setpts(points[:, 1].copy(), points[:, 0].copy())
        image[:] = adjoint.execute(forward.execute(image))
    return made


def _nufft(transform: Callable[[Array, Array], Array], protocol: Protocol, on_cpu: bool = True) -> Stage:
    """Plan the blades of each slice, and go there and back."""
    scan = simulate(replace(protocol, coils=1, slices=1, oversampling=1))
    images, k = (
        np.repeat(each[None], protocol.slices, 0)
        for each in (
            scan.truth[0].astype(np.complex64),
            (scan.k * protocol.grid.spacing_mm[0]).astype(np.float32),
        )
    )
    return Stage(
        lambda device: to_host(transform(_uploaded(images, device), _uploaded(k, device))), len(k), on_cpu
    )


def _chain(name: str, messages: Iterable[Message], count: int = 1, on_cpu: bool = True) -> Stage:
    scan = list(messages)
    return Stage(lambda device: reconstruct(scan, name, device=device).corrected, count, on_cpu)


def _blades(name: str, protocol: Protocol) -> Stage:
    return _chain(name, simulated_messages(simulate(protocol)), protocol.slices)


def _free_breathing(matrix: int, seed: int) -> Stage:
    stars = ContinuousProtocol(
        matrix=matrix, partitions=matrix // 4, coils=12, fineness=1, step_px=4, seed=seed
    )
    return _chain("free_breathing", continuous_messages(simulate_continuous(stars)), on_cpu=False)


def _lapnet(matrix: int, seed: int) -> Stage:
    volume = smooth_noise(np.random.default_rng(seed), 1, (matrix * 9 // 16, matrix, matrix), 12)[0].clip(0)
    pair = np.stack([volume, np.roll(volume, 3, 1)])
    return Stage(lambda device: to_host(register((both := _uploaded(pair, device))[0], both[1:], "lapnet")))


def _sigpy_recovery(protocol: Protocol) -> Stage:
    given = KnownMotion.of(simulate(replace(protocol, slices=1)))
    return Stage(lambda device: run_sigpy(given, device=device)[0], on_cpu=False)


def stages(head: Protocol) -> dict[str, Callable[[], Stage]]:
    """Give the stages by their titles. `head` is the exam, and sets the matrix and the seed of the others."""
    size: dict[str, Any] = {"matrix": head.matrix, "seed": head.seed}
    table: dict[str, Callable[[], Stage]] = {
        "Viterbi step and error table, a blade": partial(_tracking, replace(RESTLESS_HEAD, **size)),
        "NUFFT, a slice": partial(_nufft, _batched_nufft, head),
        "`autofocus`": partial(_blades, "autofocus", replace(NARROW_BLADES, seed=head.seed)),
        "`rigid`, a slice": partial(_blades, "rigid", head),
        "`nonrigid`, a slice": partial(
            _blades, "nonrigid", replace(RESTLESS_HEAD, motion="breathing", **size)
        ),
        "`free_breathing`, a stack of stars": partial(_free_breathing, **size),
        "LAPNet, a volume": partial(_lapnet, **size),
    }
    if find_spec("sigpy"):
        table["SigPy's `nufft`, slice by slice"] = partial(_nufft, _sigpy_nufft, head)
        table["SigPy's recovery, motion given"] = partial(_sigpy_recovery, head)
    if find_spec("cufinufft"):
        table["cuFINUFFT, a slice"] = partial(_nufft, _cufinufft, head, on_cpu=False)
    return table
