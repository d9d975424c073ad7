"""A scan's samples, with the trajectory, the counters and the header that its Pulseq sequence gives."""

from collections.abc import Iterator
from itertools import islice, tee
from pathlib import Path

import numpy as np

from mocostream.core.arrays import energy
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.inputs import headers
from mocostream.gadgets.io.inputs.headers import Tree
from mocostream.gadgets.io.inputs.recognition import PULSEQ_SIGNATURE
from mocostream.gadgets.io.inputs.runs import Readout, in_runs
from mocostream.gadgets.io.inputs.sequence import read_sequence
from mocostream.gadgets.io.inputs.sequence_layout import lay_out
from mocostream.gadgets.io.inputs.sequence_match import (
    TICK_S,
    Mismatch,
    Paired,
    check_duration,
    check_echoes,
    paired,
)
from mocostream.gadgets.messages import Header, Readouts
from mocostream.gadgets.mrd.header import SETTING
from mocostream.gadgets.mrd.records import READOUT_HEAD, Flag

FLAGS = {"NAV": Flag.NAVIGATOR, "REV": Flag.REVERSE, "REF": Flag.CALIBRATION}
DIRECTIONS = ("read_dir", "phase_dir", "slice_dir")


def is_siemens(header: Header) -> bool:
    """Such a scan keeps its time stamps. Any other takes them from the sequence."""
    return "siemens" in header.text("acquisitionSystemInformation/systemVendor").lower()


def _centre_sample(path: np.ndarray) -> int:
    """Give the sample nearest k = 0. Of two that straddle it the later is taken, whatever the rounding."""
    squares, step_squared = energy(path, 1), energy(np.diff(path, axis=0), 1).max(initial=0)
    return int(np.flatnonzero(squares <= squares.min() + 0.2 * step_squared)[-1])


class PulseqScan:
    """The sequence's ADC events, which the raw data's readouts must match one by one."""

    def __init__(self, path: Path) -> None:
        self._sequence = sequence = read_sequence(path)
        self._heads = heads = np.zeros(len(sequence.k), READOUT_HEAD)
        for label, flag in FLAGS.items():
            heads["flags"][sequence.label(label) > 0] |= np.uint64(flag)
        both = (sequence.label("REF") > 0) & (sequence.label("IMA") > 0)
        heads["flags"][both] ^= np.uint64(Flag.CALIBRATION | Flag.CALIBRATION_AND_IMAGING)
        heads["flags"][sequence.noise] = Flag.NOISE
        heads["sample_time_us"] = 1e6 * sequence.dwell_s
        self._rows = np.flatnonzero(~sequence.noise & (sequence.label("NAV") == 0))
        if not len(self._rows):
            raise Refusal("none of its ADC events follows an excitation and is meant for an image")
        self._layout = lay_out(sequence, self._rows)
        heads["idx"][self._rows] = self._layout.counters
        heads["center_sample"] = [min(_centre_sample(path), 2**16 - 1) for path in sequence.k]
        self._nearest = np.sqrt([energy(path, 1).min() for path in sequence.k])
        """Each readout comes this close to k = 0, in cycles/m."""

    def header(self, measured: Header) -> Header:
        """Keep what the raw data says of the patient and the scanner, and replace the rest."""
        theirs, ours = measured.user_parameter(PULSEQ_SIGNATURE), self._sequence.signature
        if ours and theirs not in ("", "unknown", ours):
            raise Mismatch(f"its signature is {ours}, and the scan's is {theirs}")
        layout, kept = self._layout, headers.tree_of(measured.root)
        oversampling = np.array([layout.oversampling, 1, 1])
        limits = dict(headers.counter_limits(self._heads[self._rows], layout.centres))
        if np.ptp(np.bincount(layout.counters["average"])):
            del limits["average"]  # it would promise every line in every average
        return headers.header_of(
            kept
            | {
                "encoding": {
                    "encodedSpace": headers.space(layout.matrix * oversampling, layout.fov_mm * oversampling),
                    "reconSpace": headers.space(layout.matrix, layout.fov_mm),
                    "encodingLimits": limits,
                    "trajectory": layout.kind,
                    "parallelImaging": {"accelerationFactor": headers.acceleration(*layout.skips)},
                },
                "sequenceParameters": self._times(),
                "userParameters": headers.user_parameters(
                    {f"{SETTING}fourier_sign": -1, f"{SETTING}trajectory_scale": 1.0}
                ),
            }
        )

    def _times(self) -> Tree:
        """TE runs from an excitation to the sample nearest k = 0, and TR between those of one slice."""
        sequence, rows, counters = self._sequence, self._rows, self._layout.counters
        centre_s = sequence.start_s + sequence.dwell_s * self._heads["center_sample"]
        echoes = []
        for contrast in range(counters["contrast"].max() + 1):
            of_contrast = rows[counters["contrast"] == contrast]
            if not len(of_contrast):
                break
            row = of_contrast[self._nearest[of_contrast].round(1).argmin()]
            echoes.append(round(1000 * (centre_s[row] - sequence.excited_s[sequence.excitation[row]]), 2))
        excitations = np.unique(sequence.excitation[rows[counters["slice"] == counters["slice"][0]]])
        gaps = np.diff(sequence.excited_s[excitations])
        train = sequence.start_s[rows[sequence.excitation[rows] == sequence.excitation[rows[0]]]]
        return {
            "TR": round(1000 * np.median(gaps), 2) if len(gaps) else None,
            "TE": echoes,
            "echo_spacing": round(1000 * np.median(np.diff(train)), 2) if len(train) > 1 else None,
        }

    def readouts(self, measured: Header, runs: Iterator[Readouts]) -> Iterator[Readouts]:
        return in_runs(self._described(paired(runs, self._sequence), is_siemens(measured)))

    def _described(self, pairs: Iterator[Paired], on_siemens: bool) -> Iterator[Readout]:
        sequence, layout = self._sequence, self._layout
        pairs, ahead = tee(pairs)
        # Siemens' interpreter points each axis against the head's. The Fourier sign of the samples undoes
        # that for the image, but not for the positions of the slices.
        offsets_mm = sequence.offsets_mm * (0 if self._has_positions(ahead) else -1 if on_siemens else 1)
        del ahead
        oriented = str(sequence.definitions.get("OrientationMapping", "TRA")).upper() == "TRA"
        energies, stamps = np.zeros((2, len(sequence.k)))
        for event, measured, data in pairs:
            head, k = np.array(measured), np.zeros((data.shape[1], 0))
            if event is not None:
                with np.errstate(all="ignore"):
                    energies[event], stamps[event] = energy(data), head["acquisition_time_stamp"]
                for name in ("flags", "idx", "center_sample", "sample_time_us"):
                    head[name] = self._heads[event][name]
                head["encoding_space_ref"] = head["discard_pre"] = head["discard_post"] = 0
                if not (on_siemens and stamps[event]):
                    head["acquisition_time_stamp"] = round(sequence.start_s[event] / TICK_S)
            if event is not None and not sequence.noise[event]:
                k = sequence.k[event][:, layout.axes[: layout.columns]]
                axes = np.stack([head[name] for name in DIRECTIONS])
                frame = axes if axes.any(1).all() else np.eye(3)
                head["position"] += offsets_mm[sequence.excitation[event]] @ frame
                for name, axis in zip(DIRECTIONS, axes[layout.axes] * oriented, strict=True):
                    head[name] = axis
            yield head, data, k
        check_echoes(energies[self._rows], self._nearest[self._rows] * layout.fov_mm[:2].max() / 1000)
        if on_siemens:
            check_duration(stamps, sequence)

    def _has_positions(self, pairs: Iterator[Paired]) -> bool:
        """Tell whether the scanner has given each slice its own position, by reading on to a second one."""
        sequence = self._sequence
        offsets = sequence.offsets_mm[sequence.excitation[self._rows]]
        elsewhere = self._rows[abs(offsets - offsets[0]).max(1) > 0.05]
        if not len(elsewhere):
            return False
        wanted = (self._rows[0], elsewhere[0])
        first, second = islice((pair.head["position"] for pair in pairs if pair.event in wanted), 2)
        return bool((first != second).any())
