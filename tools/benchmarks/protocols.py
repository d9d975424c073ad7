"""The simulated scans that several benchmarks share."""

from mocostream.core.simulation.protocol import Protocol

NARROW_BLADES = Protocol(
    matrix=200,
    coils=1,
    snr=None,
    shots=30,
    lines=10,
    golden=True,
    oversampling=1,
    motion="arma",
    shift_px=10,
    rotation_deg=5,
    phase_errors=False,
    echo_decay=0,
)
"""This is the protocol that the autofocus method was published with."""

RESTLESS_HEAD = Protocol(shift_px=8, rotation_deg=8)
"""This is 256 x 256 with 8 coils, one tissue's decay, and no fat."""

SCANNER_HEAD = Protocol.scanner("t2", coils=8, shift_px=8, rotation_deg=8)
"""This is the same scan of a stack of slices, with fat, echo trains and loop coils."""
