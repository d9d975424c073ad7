"""Physiological waveforms, as the ISMRMRD format records them."""

from dataclasses import dataclass

import numpy as np

WAVEFORM_HEAD = np.dtype(
    [
        ("version", "<u2"),
        ("flags", "<u8"),
        ("measurement_uid", "<u4"),
        ("scan_counter", "<u4"),
        ("time_stamp", "<u4"),
        ("number_of_samples", "<u2"),
        ("channels", "<u2"),
        ("sample_time_us", "<f4"),
        ("waveform_id", "<u2"),
    ],
    align=True,
)


@dataclass(frozen=True, eq=False)
class Waveform:
    """A piece of an ECG, of a pulse curve or of a respiratory curve, which travels among the readouts."""

    head: np.ndarray
    """It is a 0-dimensional `WAVEFORM_HEAD`."""
    data: np.ndarray
    """The samples are (channel, sample) uint32."""
