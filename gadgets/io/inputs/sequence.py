"""What a Pulseq file says of each of its ADC events, as PyPulseq works it out."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.inputs.libraries import library

LARGEST_BYTES = 2**28
"""A sequence of an hour has a tenth of this."""
LARGEST_SAMPLES = 2**27
"""PyPulseq holds about 100 bytes for each sample of the ADC."""
LARGEST_EXCITATION_DEG = 90.01
"""A stronger pulse of unstated use refocuses; this is PyPulseq's rule for files older than version 1.5."""
ADC = 5
"""This column of a block's events holds the ADC event."""


@dataclass(frozen=True)
class Sequence:
    """The arrays are (ADC event,) unless stated, and vectors lie along the sequence's own x, y and z."""

    k: list[np.ndarray]
    """Each is (sample, 3), in cycles/m."""
    start_s: np.ndarray
    dwell_s: np.ndarray
    excitation: np.ndarray
    """This is the number of the latest excitation, or -1 before the first."""
    refocusing: np.ndarray
    """So many refocusing pulses have come since the start."""
    excited_s: np.ndarray
    """The centres of the excitation pulses lie at these (excitation,) times."""
    offsets_mm: np.ndarray
    """Each excited slice lies this far (excitation, 3) from the centre of the field of view."""
    labels: Mapping[str, np.ndarray]
    definitions: Mapping[str, Any]
    fov_mm: np.ndarray
    """The field of view is (3,)."""
    signature: str
    """The file states this hash of itself; it is empty where there is none."""
    timed: bool
    """Without triggers and soft delays, the scanner keeps to the sequence's times."""

    @cached_property
    def noise(self) -> np.ndarray:
        """These events are labelled as noise, or come before any excitation."""
        return (self.label("NOISE") > 0) | (self.excitation < 0)

    def label(self, name: str) -> np.ndarray:
        return np.asarray(self.labels.get(name, np.zeros(len(self.k))), int)


def read_sequence(path: Path) -> Sequence:
    if not path.is_file():
        raise Refusal("there is no such file")
    if path.stat().st_size > LARGEST_BYTES:
        raise Refusal(f"a sequence may have at most {LARGEST_BYTES >> 20} MB")
    pypulseq = library("pypulseq", "pulseq", "Pulseq sequences")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they concern the file's version and the limits of a scanner
        try:
            sequence = pypulseq.Sequence()
            sequence.read(str(path), remove_duplicates=False)
            return _evaluated(sequence)
        except Refusal:
            raise
        except Exception as error:  # the parser checks little, and fails in whatever way follows
            raise Refusal(f"PyPulseq {pypulseq.__version__} cannot read it as a sequence: {error}") from error


def _evaluated(sequence: Any) -> Sequence:
    events = [sequence.adc_library.data[ids[ADC]] for ids in sequence.block_events.values() if ids[ADC]]
    samples, dwell_s = np.array([event[:2] for event in events]).reshape(-1, 2).T
    if not 0 < samples.sum() <= LARGEST_SAMPLES:
        raise Refusal(f"it takes {samples.sum():.0f} samples, and must take from 1 to {LARGEST_SAMPLES}")
    _find_refocusing_pulses(sequence)
    k, _, _, _, times = sequence.calculate_kspace()
    if np.count_nonzero(np.ptp(k, axis=1) > 1) < 2:
        raise Refusal("it encodes fewer than two axes, so there is no image to make")
    excited_s, (frequencies, _), refocused_s, _ = sequence.rf_times()
    starts = np.cumsum([0, *samples[:-1]]).astype(int)
    gradients = np.stack(
        [np.zeros(len(excited_s)) if wave is None else wave(excited_s) for wave in sequence.get_gradients()],
        1,
    )
    strengths = (gradients**2).sum(1)
    offsets_m = gradients * (frequencies / np.where(strengths > 1, strengths, np.inf))[:, None]
    return Sequence(
        k=np.split(k.T, starts[1:]),
        start_s=times[starts],
        dwell_s=dwell_s,
        excitation=np.searchsorted(excited_s, times[starts]) - 1,
        refocusing=np.searchsorted(refocused_s, times[starts]),
        excited_s=np.array(excited_s),
        offsets_mm=1000 * offsets_m,
        labels=sequence.evaluate_labels(evolution="adc"),
        definitions=sequence.definitions,
        fov_mm=_fov_mm(sequence.definitions),
        signature=sequence.signature_value if isinstance(sequence.signature_value, str) else "",
        timed=not (sequence.trigger_library.data or sequence.soft_delay_library.data),
    )


def _find_refocusing_pulses(sequence: Any) -> None:
    """PyPulseq takes every pulse of unstated use for an excitation, which loses a spin echo's k."""
    library = sequence.rf_library
    for number, stored in library.data.items():
        if library.type.get(number, "u") == "u":
            pulse = sequence.rf_from_lib_data(stored)
            if 360 * abs(np.trapezoid(pulse.signal, pulse.t)) > LARGEST_EXCITATION_DEG:
                library.type[number] = "r"
                sequence.block_cache.clear()


def _fov_mm(definitions: Mapping[str, Any]) -> np.ndarray:
    fov = np.ravel(definitions.get("FOV", []))
    if fov.shape != (3,) or fov.dtype.kind != "f" or not (np.isfinite(fov) & (fov > 0)).all():
        raise Refusal("it defines no field of view: add a line such as FOV 0.24 0.24 0.005 to [DEFINITIONS]")
    return fov if fov.max() > 2 else 1000 * fov  # the first Pulseq demos wrote mm
