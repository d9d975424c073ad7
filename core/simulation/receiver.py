"""From the object in its own frame to the samples of each coil."""

import numpy as np

from mocostream.core.arrays import phasor, root_sum_of_squares
from mocostream.core.grid import Grid
from mocostream.core.motion.head.geometry import SlicePlacement
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.simulation.coils import coil_maps, loop_maps
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.textures import smooth_noise


class Receiver:
    """It applies the coils and the phase of each blade, and samples k-space where the moved object has it."""

    def __init__(self, protocol: Protocol, fine: Grid, k: np.ndarray, rng: np.random.Generator) -> None:
        self._protocol, self._fine = protocol, fine
        self._pixels = np.moveaxis(fine.positions(), 0, -1) / protocol.fov_mm
        along = k[:, :, -1:] - k[:, :, :1]
        along /= np.linalg.norm(along, axis=-1, keepdims=True)
        self._k = k + along * np.array(protocol.delay_steps, np.float32) / protocol.fov_mm
        self._phase_errors = np.zeros((protocol.shots, 3), np.float32)
        if protocol.phase_errors and protocol.sampling == "blades":
            self._phase_errors[:] = rng.uniform((0, -0.5, -0.5), (1, 0.5, 0.5), (protocol.shots, 3))
        self._maps_of: tuple[bytes, np.ndarray] = b"", np.empty(0)

    def samples(self, images: np.ndarray, index: int, shot: int, place: SlicePlacement) -> np.ndarray:
        """Return the (component, coil, line, sample) signal of (component, y, x) images of a slice."""
        matrix, shift_mm = place.matrix.astype(np.float32), place.shift_mm.astype(np.float32)
        places = self._pixels @ matrix.T + shift_mm / self._protocol.fov_mm
        images = images * phasor(self._blade_phase(index, shot, places))
        sampling = OffGridSampling(self._fine, self._k[shot] @ matrix)
        maps = self._maps(places, float(place.plane_mm))
        area = np.linalg.det(matrix) * (self._protocol.matrix / self._fine.shape[0]) ** 2
        ramp = phasor(-2 * np.pi * self._k[shot] @ shift_mm) * area
        return np.stack([sampling.forward(maps * image) for image in images]) * ramp

    def shading(self, height_mm: float) -> np.ndarray | float:
        """Return the (y, x) root sum of squares of the coils in a slice."""
        return root_sum_of_squares(self._maps(self._pixels, height_mm)) if self._protocol.loop_coils else 1

    def _maps(self, places: np.ndarray, height_mm: float) -> np.ndarray:
        """The last maps are kept, since a still slice or one repetition of pictures shares them."""
        protocol = self._protocol
        key = places[[0, 0, -1], [0, -1, 0]].tobytes() + np.float32(height_mm * protocol.loop_coils).tobytes()
        if key != self._maps_of[0]:
            if protocol.loop_coils:
                maps = loop_maps(places, height_mm / protocol.fov_mm, protocol.coils)
            else:
                maps = coil_maps(places, protocol.coils) if protocol.coils > 1 else np.ones((1, 1, 1), "f")
            self._maps_of = key, maps
        return self._maps_of[1]

    def _blade_phase(self, index: int, shot: int, places: np.ndarray) -> np.ndarray:
        protocol, rng = self._protocol, np.random.default_rng([self._protocol.seed, 2, index, shot])
        offset = self._phase_errors[shot, 1:] + protocol.echo_offset_steps * rng.uniform(-1, 1, 2).astype("f")
        phase = 2 * np.pi * (self._phase_errors[shot, 0] + places @ offset)
        if protocol.diffusion_phase_rad:
            pattern = smooth_noise(rng, 1, self._fine.shape, 1.5)[0]
            phase += protocol.diffusion_phase_rad * pattern / np.abs(pattern).max()
        return phase
