"""A simulated scan as the start of a stream."""

from collections.abc import Iterator

import numpy as np

from mocostream.core.simulation.scan import SimulatedScan
from mocostream.gadgets.io.arrays import Circumstances, scan_from_arrays
from mocostream.gadgets.messages import Message


def simulated_messages(scan: SimulatedScan) -> Iterator[Message]:
    """Yield the scan as its scanner would send it: each echo in turn, with its time and its position."""
    protocol, schedule = scan.protocol, scan.schedule
    sequence_ms = {}
    if schedule.preparation:
        inversion_ms = schedule.preparation.inversion_ms
        sequence_ms = {
            "TR": schedule.repetition_ms,
            "TE": (schedule.centre_echo + 1) * schedule.echo_spacing_ms,
            **({"TI": inversion_ms} if inversion_ms else {}),
            "echo_spacing": schedule.echo_spacing_ms,
        }
    cos, sin = np.cos(np.radians(protocol.oblique_deg)), np.sin(np.radians(protocol.oblique_deg))
    circumstances = Circumstances(
        seconds=schedule.start_s[..., None] + schedule.echoes * schedule.echo_spacing_ms / 1000,
        thickness_mm=protocol.thickness_mm,
        spacing_mm=protocol.slice_spacing_mm,
        axes=np.array([[1, 0, 0], [0, cos, sin], [0, 0 - sin, cos]]),
        dwell_us=protocol.dwell_us,
        larmor_hz=protocol.larmor_hz,
        sequence_ms=sequence_ms,
    )
    return scan_from_arrays(scan.data, scan.k, protocol.grid, scan.noise, protocol.sampling, circumstances)
