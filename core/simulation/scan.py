"""The signal that a moving object gives. It is made on a finer grid than any reconstruction's."""

from dataclasses import dataclass, replace

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.fourier import centred, resample, to_image, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.motion.head.geometry import placement
from mocostream.core.simulation.patient import TissueHead, body_of, movement
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.receiver import Receiver
from mocostream.core.simulation.schedule import Schedule, schedule_of
from mocostream.core.simulation.signal import line_amplitudes, signatures
from mocostream.core.simulation.textures import complex_noise

NOISE_SAMPLES = 4096
AIR_LEVEL = 0.5
"""A scan of air alone has the noise of a scan of tissue that is this bright."""


@dataclass(frozen=True)
class SimulatedScan:
    protocol: Protocol
    data: np.ndarray
    """The samples are (slice, shot, coil, line, sample) complex64, with the lines in k-space order."""
    k: np.ndarray
    """The nominal positions are (shot, line, sample, 2), in cycles/mm."""
    noise: np.ndarray | None
    """These (coil, sample) values were measured without excitation."""
    truth: np.ndarray
    """This is the (slice, y, x) magnitude of the still object, seen through the disc inscribed in k-space.

    It has the contrast of the central line, no chemical shift, and the coils' root sum of squares as shading.
    """
    poses: np.ndarray
    """The middle slice moved in its plane by these (shot, 3) shifts in mm and rotations in radians."""
    fields: np.ndarray | None
    """Breathing and a heartbeat have these (shot, 2, y, x) displacements in mm."""
    head_poses: np.ndarray
    """These (slice, shot, 6) shifts in mm and rotation vectors count from the centre of the stack."""
    brain: np.ndarray
    """This (slice, y, x) mask holds the brain, a torso's organs or, in the plain model, the whole object."""
    schedule: Schedule


def fitted(image: np.ndarray, matrix: int, fill: float = 0.75) -> np.ndarray:
    """Give any (y, x) image as an object for `simulate`: its longer side takes `fill` of the view."""
    shape = tuple(max(1, round(2 * matrix * fill * size / max(image.shape))) for size in image.shape)
    finer = resample(image / np.abs(image).max(), shape)
    return centred(finer if np.iscomplexobj(image) else finer.real, (2 * matrix,) * 2)


def simulate(protocol: Protocol, objects: np.ndarray | None = None) -> SimulatedScan:
    """Scan `objects` (slice, 2 * matrix, 2 * matrix), real or complex, or else a generated head or torso."""
    if objects is not None:
        if protocol.contrast:
            raise Refusal("a contrast belongs to the generated head: an image has no tissues")
        protocol = replace(protocol, slices=len(objects))
    rng, schedule = np.random.default_rng(protocol.seed), schedule_of(protocol)
    k = protocol.trajectory(rng)
    head_poses, fields = movement(protocol, schedule, rng)
    body = body_of(protocol, schedule, objects, fields, rng)
    receiver = Receiver(protocol, body.grid, k, rng)
    weights = [signatures(protocol, schedule, is_first) for is_first in (False, True)]

    data = np.empty((protocol.slices, protocol.shots, protocol.coils, *k.shape[1:3]), np.complex64)
    # A head is cheapest slice by slice, and pictures shot by shot; only spin history needs the order of time.
    order = schedule.order
    for index, shot in sorted(order) if protocol.contrast and not protocol.spin_history else order:
        place = placement(head_poses[index, shot], schedule.heights_mm[index])
        mixtures, patterns = weights[shot == 0]
        components = np.tensordot(mixtures, body.seen(index, shot, place), 1)
        data[index, shot] = (receiver.samples(components, index, shot, place) * patterns[:, None]).sum(0)

    truth, brain = np.empty((2, protocol.slices, *protocol.grid.shape), np.float32)
    for index, height_mm in enumerate(schedule.heights_mm):
        shares, inside = body.at_rest(index)
        truth[index] = _ideal_image(shares, receiver.shading(float(height_mm)), protocol, schedule)
        brain[index] = _through_disc(inside, protocol.grid)
    noise = _add_noise(data, truth, protocol, rng) if protocol.snr else None
    poses = head_poses[protocol.slices // 2][:, [0, 1, 5]]
    fields_mm = None if fields is None else fields * protocol.grid.spacing_mm[0]
    return SimulatedScan(protocol, data, k, noise, truth, poses, fields_mm, head_poses, brain > 0.5, schedule)


def sections(scan: SimulatedScan) -> np.ndarray:
    """Give (shot, y, x) the truth of the plane that each shot of a head's first slice has cut."""
    protocol, schedule = scan.protocol, scan.schedule
    head, height_mm = TissueHead(protocol, schedule), schedule.heights_mm[0]
    shading = Receiver(protocol, head.grid, scan.k, np.random.default_rng(0)).shading(float(height_mm))
    cuts = [head.seen(0, shot, placement(pose, height_mm)) for shot, pose in enumerate(scan.head_poses[0])]
    return np.stack([_ideal_image(shares, shading, protocol, schedule) for shares in cuts])


def _ideal_image(
    shares: np.ndarray, shading: np.ndarray | float, protocol: Protocol, schedule: Schedule
) -> np.ndarray:
    amplitudes = line_amplitudes(replace(protocol, echo_decay=0), schedule)[:, schedule.echoes.argsort()]
    image = np.tensordot(amplitudes[:, schedule.centre_echo].astype(np.float32), shares, 1)
    return _through_disc(image * shading, protocol.grid)


def _through_disc(fine: np.ndarray, grid: Grid) -> np.ndarray:
    disc = np.hypot(*grid.frequencies()) <= grid.shape[0] / grid.fov_mm[0] / 2
    return np.abs(to_image(centred(to_kspace(fine), grid.shape) * disc)) * (disc.size / fine.size)


def _add_noise(
    data: np.ndarray, truth: np.ndarray, protocol: Protocol, rng: np.random.Generator
) -> np.ndarray:
    """Add noise that is correlated between the coils, and return a noise scan."""

    def white(*shape: int) -> np.ndarray:
        return complex_noise(rng, *shape) * 0.5**0.5

    level = truth[truth > 0.1 * truth.max()].mean() if truth.any() else AIR_LEVEL
    level = level * protocol.matrix * protocol.oversampling**0.5
    mixing = (
        np.eye(protocol.coils, dtype=np.float32)
        + 0.25 * white(protocol.coils, protocol.coils) / protocol.coils**0.5
    )
    mixing *= level / (protocol.snr or np.inf)
    for shots in data:
        shots += (mixing @ white(*shots.shape[:2], shots[0, 0].size)).reshape(shots.shape)
    return mixing @ white(protocol.coils, NOISE_SAMPLES)
