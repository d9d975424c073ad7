"""Wavelet recovery by BART and SigPy, which are told the true motion."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from mocostream.chains.loading import load_chain
from mocostream.chains.runner import run_chain
from mocostream.core.arrays import energy, to_host
from mocostream.core.fourier import to_image, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.operators.density import density_compensation
from mocostream.core.poses import undo_poses
from mocostream.core.samples import Samples
from mocostream.core.simulation.scan import SimulatedScan
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Shot

ITERATIONS = 30
USUAL_WEIGHT = 0.003
"""The search for a peer's regularisation starts here, and goes on in factors of three."""


@dataclass(frozen=True)
class KnownMotion:
    """This is the first slice of a scan, with its true poses undone.

    Coils stay with the scanner while the head moves, so no one set of maps explains the samples. The peers
    therefore get each blade as the rigid chain has combined it, which is one channel and their least work.
    """

    grid: Grid
    k: np.ndarray
    """They are (line, sample, 2), in cycles per field of view, y before x."""
    data: np.ndarray
    """They are (1, line, sample), and scaled so that the image peaks at about 1."""
    weights: np.ndarray

    @staticmethod
    def of(scan: SimulatedScan) -> "KnownMotion":
        messages = run_chain(load_chain("rigid"), simulated_messages(scan), device="cpu")
        shots = [each for each in messages if isinstance(each, Shot) and not each.key.slice]
        samples = Samples.of(shots, grid := shots[0].view.grid)
        k, data = undo_poses(samples.k, samples.data, scan.poses)
        length, weights = k.shape[-2], density_compensation(grid, k, samples.mask)
        data = data * (scan.truth[0].mean() / scan.truth[0].max() * grid.shape[0] / abs(data).max())
        k = k[..., ::-1].reshape(-1, length, 2) * grid.fov_mm[0]
        return KnownMotion(grid, k, data.reshape(1, -1, length), weights.reshape(-1, length))

    def within_disc(self, image: np.ndarray) -> np.ndarray:
        """Give the magnitude without what a prior has made up beyond the samples, as our chains do."""
        inside = energy(self.grid.frequencies() * self.grid.fov_mm[0], 0) <= energy(self.k, -1).max()
        return abs(to_image(to_kspace(image) * inside))


Peer = Callable[[KnownMotion, float], tuple[np.ndarray, float]]


def run_bart(given: KnownMotion, weight: float = USUAL_WEIGHT) -> tuple[np.ndarray, float]:
    """Give the image and the seconds that `bart pics` takes."""
    arrays = {
        "k": np.pad(given.k, ((0, 0), (0, 0), (0, 1))),
        "data": given.data[..., None],
        "weights": np.sqrt(given.weights)[..., None],
        "maps": np.ones((1, 1, *given.grid.shape)),
    }
    with TemporaryDirectory() as folder:
        for name, array in arrays.items():
            Path(folder, f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape[::-1]))}\n")
            array.astype(np.complex64).tofile(Path(folder, f"{name}.cfl"))
        words = f"bart pics -S -e -l1 -r {weight} -i {ITERATIONS} -t k -p weights data maps image".split()
        began = perf_counter()
        subprocess.run(words, cwd=folder, check=True, capture_output=True)
        seconds = perf_counter() - began
        image = np.fromfile(Path(folder, "image.cfl"), np.complex64)
    return given.within_disc(image.reshape(given.grid.shape).T), seconds


def run_sigpy(
    given: KnownMotion, weight: float = USUAL_WEIGHT, device: str = "cpu"
) -> tuple[np.ndarray, float]:
    """Give the same for SigPy's `L1WaveletRecon`, without the time to import it."""
    sigpy, mri = import_module("sigpy"), import_module("sigpy.mri")
    place, flat = sigpy.Device(0 if device == "cuda" else -1), np.ones((1, *given.grid.shape), np.complex64)
    began = perf_counter()
    data, maps, weights, k = (
        sigpy.to_device(each, place) for each in (given.data, flat, given.weights, given.k)
    )
    recovery = mri.app.L1WaveletRecon(
        data, maps, weight, weights, k, device=place, max_iter=ITERATIONS, show_pbar=False
    )
    image, seconds = to_host(recovery.run()), perf_counter() - began
    return given.within_disc(image), seconds


def best_weight(peer: Peer, given: KnownMotion, error: Callable[[np.ndarray], float]) -> float:
    """Give the weight of the peer's prior with which the true `error` of its image is least."""
    best, least = USUAL_WEIGHT, error(peer(given, USUAL_WEIGHT)[0])
    for factor in (3, 1 / 3):
        while (found := error(peer(given, best * factor)[0])) < 0.995 * least:
            best, least = best * factor, found
        if best != USUAL_WEIGHT:
            break
    return best
