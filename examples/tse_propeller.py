"""Write a turbo-spin-echo PROPELLER sequence for Pulseq: one blade of one slice in each echo train.

The labels count lines (LIN), blades (SEG) and slices (SLC), and mark a noise scan (NOISE). No scanner has
run this sequence: set your system's limits below, and scan a phantom first.
"""

import argparse
from copy import copy
from math import ceil, cos, pi, sin, sqrt
from types import SimpleNamespace

import numpy as np
import pypulseq as pp

MAX_GRADIENT_MT_M, MAX_SLEW_T_M_S = 28, 120
RAMP_S = 250e-6
"""The slice and readout gradients ramp this long, which also covers the dead times of RF and ADC."""
PULSE_S, READOUT_S = 2.56e-3, 3.84e-3
OVERSAMPLING = 2
REFOCUSING_DEG, REFOCUSED_WIDTH = 150, 1.2
"""The refocused slab is wider than the excited slice, so that the slice's edges are refocused too."""
CRUSHER_CYCLES = 4
"""Each crusher winds this many turns of phase across the slice, which removes the refocusing pulses' FID."""
NOISE_READOUTS = 16


def turned(gradient: SimpleNamespace, angle: float) -> list[SimpleNamespace]:
    """Give the parts along x and y of a trapezoid that points at `angle` from x toward y."""
    parts = [pp.scale_grad(gradient, share) for share in (cos(angle), sin(angle))]
    parts[0].channel, parts[1].channel = "x", "y"
    return parts


def selective_pulse(
    degrees: float, thickness_m: float, use: str, system: pp.Opts
) -> tuple[SimpleNamespace, SimpleNamespace]:
    """Give a sinc pulse and its gradient, in whose middle it lies."""
    pulse = pp.make_sinc_pulse(
        np.radians(degrees),
        duration=PULSE_S,
        delay=RAMP_S,
        apodization=0.5,
        time_bw_product=4,
        use=use,
        system=system,
    )
    amplitude = 4 / PULSE_S / thickness_m
    return pulse, pp.make_trapezoid(
        "z", amplitude=amplitude, flat_time=PULSE_S, rise_time=RAMP_S, system=system
    )


def at_slice(
    pulse: SimpleNamespace, gradient: SimpleNamespace, position_m: float, phase: float
) -> SimpleNamespace:
    """Tune a pulse to a slice, and keep the phase at its centre."""
    pulse = copy(pulse)
    pulse.freq_offset = gradient.amplitude * position_m
    pulse.phase_offset = (phase - pi * pulse.freq_offset * PULSE_S) % (2 * pi)
    return pulse


def tse_propeller(
    matrix: int = 256,
    lines: int = 24,
    slices: int = 10,
    fov_mm: float = 240,
    thickness_mm: float = 5,
    spacing_ms: float = 10,
    repetition_s: float = 3,
) -> pp.Sequence:
    """Lines are taken from one edge of a blade to the other, so TE is (lines / 2 + 1) echo spacings."""
    system = pp.Opts(
        max_grad=MAX_GRADIENT_MT_M,
        grad_unit="mT/m",
        max_slew=MAX_SLEW_T_M_S / sqrt(2),  # a crusher and a phase encoding ramp together
        slew_unit="T/m/s",
        rf_dead_time=100e-6,
        rf_ringdown_time=30e-6,
        adc_dead_time=10e-6,
    )
    fov, thickness, blades = fov_mm / 1000, thickness_mm / 1000, ceil(pi / 2 * matrix / lines)
    excitation, excited = selective_pulse(90, thickness, "excitation", system)
    refocusing, refocused = selective_pulse(REFOCUSING_DEG, REFOCUSED_WIDTH * thickness, "refocusing", system)
    readout = pp.make_trapezoid(
        "x", flat_area=matrix / fov, flat_time=READOUT_S, rise_time=RAMP_S, system=system
    )
    adc = pp.make_adc(OVERSAMPLING * matrix, duration=READOUT_S, delay=RAMP_S, system=system)

    # The CPMG conditions: the time and every gradient's area from the excitation to the first refocusing
    # pulse are half of those between two refocusing pulses.
    def lobe(channel: str, area: float, duration: float) -> SimpleNamespace:
        return pp.make_trapezoid(channel, area=area, duration=round(duration, 5), system=system)

    first_gap = spacing_ms / 2000 - PULSE_S - 2 * RAMP_S
    gap = spacing_ms / 2000 - (PULSE_S + READOUT_S) / 2 - 2 * RAMP_S
    crusher = lobe("z", CRUSHER_CYCLES / thickness, gap)
    first_crusher = lobe("z", crusher.area - excited.area / 2, first_gap)
    prephaser, widest = lobe("x", readout.area / 2, first_gap), lobe("y", lines / 2 / fov, gap)
    spoiler = lobe("z", 3 * crusher.area, 4e-3)
    train_s = pp.calc_duration(excited) + first_gap + lines * spacing_ms / 1000 + 4e-3
    rest_s = round(repetition_s / slices - train_s, 5)
    if rest_s <= 0:
        raise ValueError(f"{slices} slices need a repetition time above {slices * train_s:.2f} s")

    sequence = pp.Sequence(system)
    for _ in range(NOISE_READOUTS):
        sequence.add_block(adc, pp.make_delay(5e-3), pp.make_label("NOISE", "SET", 1))
    sequence.add_block(pp.make_delay(1e-3), pp.make_label("NOISE", "SET", 0))
    for blade in range(-1, blades):  # the first round takes no data, and brings the steady state
        angle = pi * max(blade, 0) / blades
        for number in [*range(0, slices, 2), *range(1, slices, 2)]:
            position = (number - (slices - 1) / 2) * REFOCUSED_WIDTH * thickness
            sequence.add_block(at_slice(excitation, excited, position, pi / 2), excited)
            sequence.add_block(first_crusher, *turned(prephaser, angle))
            for line in range(lines):
                encoding = pp.scale_grad(widest, (line - lines // 2) / (lines / 2))
                counters = {"LIN": line, "SEG": blade, "SLC": number}
                labels = [pp.make_label(name, "SET", value) for name, value in counters.items()]
                sequence.add_block(at_slice(refocusing, refocused, position, 0), refocused)
                sequence.add_block(crusher, *turned(encoding, angle + pi / 2))
                sequence.add_block(*turned(readout, angle), *([adc, *labels] if blade >= 0 else []))
                sequence.add_block(crusher, *turned(encoding, angle - pi / 2))
            sequence.add_block(spoiler)
            sequence.add_block(pp.make_delay(rest_s))
    sequence.set_definition("FOV", [fov, fov, slices * REFOCUSED_WIDTH * thickness])
    sequence.set_definition("SliceThickness", thickness)
    sequence.set_definition("Name", "tse_propeller")
    fits, faults = sequence.check_timing()
    if not fits:
        raise ValueError(f"the timing does not suit the system: {faults[0]}")
    return sequence


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the .seq file to write")
    for option in ("matrix", "lines", "slices"):
        parser.add_argument(f"--{option}", type=int, default=argparse.SUPPRESS)
    for option in ("fov-mm", "thickness-mm", "spacing-ms", "repetition-s"):
        parser.add_argument(f"--{option}", type=float, default=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    file = options.pop("file")
    tse_propeller(**options).write(file)
