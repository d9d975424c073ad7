"""Wavelet recovery by BART and SigPy, which are told the true motion and coil maps."""

import subprocess
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from mocostream.core.arrays import to_host
from mocostream.core.fourier import centred, to_image, to_kspace
from mocostream.core.operators.density import density_compensation
from mocostream.core.poses import undo_poses
from mocostream.core.simulation.coils import coil_maps
from mocostream.core.simulation.scan import SimulatedScan

ITERATIONS = 30


@dataclass(frozen=True)
class KnownMotion:
    """This is the first slice of a scan with its poses undone and without readout oversampling."""

    k: np.ndarray
    """They are (line, sample, 2), in cycles per field of view, y before x."""
    data: np.ndarray
    """They are (coil, line, sample)."""
    weights: np.ndarray
    maps: np.ndarray

    @staticmethod
    def of(scan: SimulatedScan) -> "KnownMotion":
        protocol, grid = scan.protocol, scan.protocol.grid
        data = to_kspace(centred(to_image(scan.data[0].swapaxes(0, 1), (-1,)), (protocol.matrix,)), (-1,))
        k, data = undo_poses(scan.k[:, :, :: protocol.oversampling], data, scan.poses)
        k, data = k.reshape(-1, protocol.matrix, 2), data.reshape(protocol.coils, -1, protocol.matrix)
        maps = coil_maps(np.moveaxis(grid.positions(), 0, -1) / protocol.fov_mm, protocol.coils)
        weights = density_compensation(grid, k, np.ones(k.shape[:-1]))
        return KnownMotion(k[..., ::-1] * protocol.fov_mm, data / protocol.matrix, weights, maps)


def run_bart(given: KnownMotion) -> tuple[np.ndarray, float]:
    """Give the magnitude image and the seconds that `bart pics` takes."""
    arrays = {
        "k": np.pad(given.k, ((0, 0), (0, 0), (0, 1))),
        "data": given.data[..., None],
        "weights": np.sqrt(given.weights)[..., None],
        "maps": given.maps.swapaxes(1, 2)[:, None],
    }
    with TemporaryDirectory() as folder:
        for name, array in arrays.items():
            Path(folder, f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape[::-1]))}\n")
            array.astype(np.complex64).tofile(Path(folder, f"{name}.cfl"))
        words = f"bart pics -S -e -l1 -r 0.001 -i {ITERATIONS} -t k -p weights data maps image".split()
        began = perf_counter()
        subprocess.run(words, cwd=folder, check=True, capture_output=True)
        seconds = perf_counter() - began
        image = np.fromfile(Path(folder, "image.cfl"), np.complex64)
    return np.abs(image.reshape(given.maps.shape[1:]).T), seconds


def run_sigpy(given: KnownMotion, device: str) -> tuple[np.ndarray, float]:
    """Give the same for SigPy's `L1WaveletRecon`, without the time to import it."""
    sigpy, mri = import_module("sigpy"), import_module("sigpy.mri")
    place = sigpy.Device(0 if device == "cuda" else -1)
    began = perf_counter()
    data, maps, weights, k = (
        sigpy.to_device(each, place) for each in (given.data, given.maps, given.weights, given.k)
    )
    recovery = mri.app.L1WaveletRecon(
        data, maps, 0.003, weights, k, device=place, max_iter=ITERATIONS, show_pbar=False
    )
    return np.abs(to_host(recovery.run())), perf_counter() - began
