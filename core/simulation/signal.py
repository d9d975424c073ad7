"""What multiplies the spectrum of each tissue: its echo train, and its phase along the readout."""

import numpy as np

from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.schedule import Schedule
from mocostream.core.simulation.tissues import FAT, TISSUES, echo_amplitudes

RANK_TOLERANCE = 1e-3
"""This share of the signal may be lost to save Fourier transforms; the NUFFT is about as exact."""


def line_amplitudes(protocol: Protocol, schedule: Schedule, is_first: bool = False) -> np.ndarray:
    """Return the (tissue, line) brightness of a shot. The plain model has one tissue."""
    lines = len(schedule.echoes)
    decay = protocol.echo_decay if protocol.sampling == "blades" else 0
    plain = np.exp(-decay * np.linspace(-0.5, 0.5, lines))[None, schedule.echoes]
    if schedule.preparation is None:
        return plain
    trains = echo_amplitudes(lines, schedule.echo_spacing_ms, protocol.refocusing_deg)
    rested_ms = np.inf if is_first and not protocol.dummy_repetition else schedule.repetition_ms
    shape = trains[:, schedule.echoes] if protocol.echo_trains else trains[:, [schedule.centre_echo]] * plain
    return schedule.preparation.magnetisation(rested_ms)[:, None] * shape


def signatures(protocol: Protocol, schedule: Schedule, is_first: bool) -> tuple[np.ndarray, np.ndarray]:
    """Factor each tissue's weight into (component, tissue) mixtures and (component, line, sample) weights."""
    amplitudes = line_amplitudes(protocol, schedule, is_first)
    hertz = np.full(len(amplitudes), protocol.offset_hz, float)
    if len(amplitudes) == len(TISSUES):
        hertz[FAT] += protocol.fat_ppm * 1e-6 * protocol.larmor_hz
    seconds = protocol.readout_steps * protocol.oversampling * protocol.dwell_us * 1e-6
    weights = amplitudes[..., None] * np.exp(-2j * np.pi * np.outer(hertz, seconds))[:, None]
    mixtures, sizes, patterns = np.linalg.svd(weights.reshape(len(weights), -1), full_matrices=False)
    kept = sizes > RANK_TOLERANCE * sizes[0]
    return (
        (mixtures * sizes).T[kept].astype(np.complex64),
        patterns[kept].reshape(-1, *weights.shape[1:]).astype(np.complex64),
    )
