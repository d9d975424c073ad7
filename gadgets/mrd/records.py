"""ISMRMRD's fixed-size records are NumPy types here, which spares the import of `ismrmrd`."""

from enum import IntFlag

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal

TICK_S = 2.5e-3
"""Siemens counts in this unit from midnight, and most other producers follow it."""
TICKS_PER_DAY = round(86400 / TICK_S)

COUNTERS = np.dtype(
    [
        (name, "<u2")
        for name in (
            "kspace_encode_step_1",
            "kspace_encode_step_2",
            "average",
            "slice",
            "contrast",
            "phase",
            "repetition",
            "set",
            "segment",
        )
    ]
    + [("user", "<u2", (8,))]
)

LINE, PARTITION = "kspace_encode_step_1", "kspace_encode_step_2"
COUNTER_NAMES = (*(COUNTERS.names or ())[:-1], *(f"user_{index}" for index in range(8)))

READOUT_HEAD = np.dtype(
    [
        ("version", "<u2"),
        ("flags", "<u8"),
        ("measurement_uid", "<u4"),
        ("scan_counter", "<u4"),
        ("acquisition_time_stamp", "<u4"),
        ("physiology_time_stamp", "<u4", (3,)),
        ("number_of_samples", "<u2"),
        ("available_channels", "<u2"),
        ("active_channels", "<u2"),
        ("channel_mask", "<u8", (16,)),
        ("discard_pre", "<u2"),
        ("discard_post", "<u2"),
        ("center_sample", "<u2"),
        ("encoding_space_ref", "<u2"),
        ("trajectory_dimensions", "<u2"),
        ("sample_time_us", "<f4"),
        ("position", "<f4", (3,)),
        ("read_dir", "<f4", (3,)),
        ("phase_dir", "<f4", (3,)),
        ("slice_dir", "<f4", (3,)),
        ("patient_table_position", "<f4", (3,)),
        ("idx", COUNTERS),
        ("user_int", "<i4", (8,)),
        ("user_float", "<f4", (8,)),
    ]
)


class Flag(IntFlag):
    """These are bits of a readout's `flags`. The format numbers them from 1."""

    LAST_IN_SLICE = 1 << 7
    NOISE = 1 << 18
    CALIBRATION = 1 << 19
    CALIBRATION_AND_IMAGING = 1 << 20
    REVERSE = 1 << 21
    NAVIGATOR = 1 << 22
    PHASE_CORRECTION = 1 << 23
    HP_FEEDBACK = 1 << 25
    DUMMY = 1 << 26
    RT_FEEDBACK = 1 << 27
    SURFACE_COIL_CORRECTION = 1 << 28
    PHASE_STABILISATION_REFERENCE = 1 << 29
    PHASE_STABILISATION = 1 << 30
    COMPRESSED = 0b1111 << 52


def flagged(heads: np.ndarray, flags: Flag) -> np.ndarray:
    """Tell which readouts carry any of `flags`."""
    return heads["flags"] & np.uint64(flags) != 0


def counter(heads: np.ndarray, name: str) -> np.ndarray:
    """Give the values of one of `COUNTER_NAMES`, as signed integers."""
    if name.startswith("user_"):
        return heads["idx"]["user"][..., int(name[-1])].astype(int)
    return heads["idx"][name].astype(int)


def stated_axes(head: np.ndarray) -> np.ndarray:
    """Give the (3, 3) rows `read_dir`, `phase_dir` and `slice_dir` of one readout."""
    return np.stack([head[name] for name in ("read_dir", "phase_dir", "slice_dir")]).astype(float)


def check_size(coils: int, samples: int) -> None:
    """Refuse a readout that is beyond the limits."""
    if coils > limits.COILS or samples > limits.SAMPLES:
        raise Refusal(
            f"a readout of {coils} coils and {samples} samples is beyond the limits of "
            f"{limits.COILS} coils and {limits.SAMPLES} samples"
        )
