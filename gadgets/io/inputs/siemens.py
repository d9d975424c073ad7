"""Siemens raw data (.dat, software VB to XA) as ISMRMRD readouts.

Counters and flags go where siemens_to_ismrmrd puts them. Samples stay as they were measured, and the
header states their Fourier sign.
"""

from collections import Counter
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.inputs import siemens_header, twix
from mocostream.gadgets.io.inputs.runs import state_shape
from mocostream.gadgets.io.inputs.twix import Measurement, marked
from mocostream.gadgets.messages import Header, Readouts
from mocostream.gadgets.mrd.records import LINE, PARTITION, READOUT_HEAD, Flag, flagged

FIELDS = {
    "measurement_uid": "MeasUID",
    "scan_counter": "ScanCounter",
    "acquisition_time_stamp": "TimeStamp",
    "center_sample": "CenterCol",
    "active_channels": "UsedChannels",
}
COUNTERS = {
    LINE: "Lin",
    PARTITION: "Par",
    "average": "Ave",
    "slice": "Sli",
    "contrast": "Eco",
    "phase": "Phs",
    "repetition": "Rep",
    "set": "Set",
    "segment": "Seg",
}
NOT_IMAGING = {
    "NOISEADJSCAN": Flag.NOISE,
    "PHASCOR": Flag.PHASE_CORRECTION,
    "SLICE_ACCEL_PHASCOR": Flag.PHASE_CORRECTION,
    "RTFEEDBACK": Flag.RT_FEEDBACK,
    "HPFEEDBACK": Flag.HP_FEEDBACK,
    "RETRO_DUMMYSCAN": Flag.DUMMY,
    "REFPHASESTABSCAN": Flag.PHASE_STABILISATION_REFERENCE,
    "PHASESTABSCAN": Flag.PHASE_STABILISATION,
}
FLAGS = NOT_IMAGING | {
    "LASTSCANINSLICE": Flag.LAST_IN_SLICE,
    "PATREFSCAN": Flag.CALIBRATION,
    "PATREFANDIMASCAN": Flag.CALIBRATION_AND_IMAGING,
    "REFLECT": Flag.REVERSE,
}
BLADE_COUNTER = 7
"""This user counter numbers the blades, where flags mark their first lines."""


def read(file: BufferedReader, number: str | None) -> tuple[Header, Iterator[Readouts], int]:
    """Give the header, the readouts and their count, of the last measurement or of the `number`th."""
    found = twix.measurements(file)
    if number is not None and number not in map(str, range(1, len(found) + 1)):
        raise Refusal(f"--group takes the number of one of its measurements, from 1 to {len(found)}")
    *earlier, scan = found[: int(number or len(found))]
    records, heads = scan.index[0], _heads(scan)
    imaging = ~marked(records, *NOT_IMAGING)
    if len(np.unique(marked(records[imaging], "RAWDATACORRECTION"))) > 1:
        raise Refusal("some of its lines need Siemens' raw data correction, which is not applied here")
    imaging &= ~flagged(heads, Flag.CALIBRATION)
    blades = _blade_numbers(heads[imaging], marked(records[imaging], "FIRST_SCAN_IN_BLADE"))
    heads["idx"]["user"][imaging, BLADE_COUNTER] = blades
    centres, apart = {}, flagged(heads, Flag.CALIBRATION)
    for name, field in ((LINE, "CenterLin"), (PARTITION, "CenterPar")) if imaging.any() else ():
        centres[name] = int(records[field][imaging][0])
        # A separate calibration scan counts its lines about a centre of its own.
        moved = heads["idx"][name][apart].astype(int) - records[field][apart] + centres[name]
        heads["idx"][name][apart] = moved.clip(0)
    header = siemens_header.header(
        scan.protocol,
        heads[imaging],
        centres,
        f"user_{BLADE_COUNTER}" if blades.any() else None,
        ended=bool(marked(records, "LASTSCANINMEAS").any()),
    )
    has_noise = flagged(heads, Flag.NOISE).any()
    noise = [] if has_noise else _earlier_noise(earlier, siemens_header.coils(scan.protocol))
    readouts = chain(noise, _readouts(scan, heads, np.arange(len(heads))))
    return header, readouts, len(heads) + sum(len(run.heads) for run in noise)


def _readouts(measurement: Measurement, heads: np.ndarray, rows: np.ndarray) -> Iterator[Readouts]:
    for run, data in measurement.samples(rows):
        yield state_shape(heads[run], data, np.zeros((len(run), data.shape[2], 0), np.float32))


def _earlier_noise(earlier: list[Measurement], coils: list[str]) -> list[Readouts]:
    """Take the latest adjustment that has noise of all these coils. It also holds the body coil's."""
    for measurement in reversed(earlier):
        theirs, heads = siemens_header.coils(measurement.protocol), _heads(measurement)
        rows = np.flatnonzero(flagged(heads, Flag.NOISE) & (heads["active_channels"] == len(theirs)))
        if len(rows) and coils and set(coils) <= set(theirs):
            order = [theirs.index(name) for name in coils]
            runs = _readouts(measurement, heads, rows)
            return [state_shape(run.heads, run.data[:, order], run.trajectory) for run in runs]
    return []


def _heads(measurement: Measurement) -> np.ndarray:
    records = measurement.index[0]
    heads, counters = np.zeros(len(records), READOUT_HEAD), records["Counter"]
    for name, field in FIELDS.items():
        heads[name] = records[field]
    for name, field in COUNTERS.items():
        heads["idx"][name] = counters[field]
    user = [*(counters[f"Id{letter}"] for letter in "abcde"), records["CenterLin"], records["CenterPar"]]
    heads["idx"]["user"][:, : len(user)] = np.stack(user, 1)
    for field, flag in FLAGS.items():
        heads["flags"][marked(records, field)] |= np.uint64(flag)
    heads["flags"][marked(records, "PATREFANDIMASCAN")] &= ~np.uint64(Flag.CALIBRATION)
    heads["physiology_time_stamp"][:, 0] = records["PMUTimeStamp"]
    heads["discard_pre"], heads["discard_post"] = records["CutOff"]["Pre"], records["CutOff"]["Post"]
    free = records["IceProgramPara"]
    heads["user_int"][:, : free[:, :8].shape[1]] = free[:, :8]
    heads["user_float"][:, : free[:, 8:16].shape[1]] = free[:, 8:16]
    place = records["SliceData"]
    heads["position"] = np.stack([place["SlicePos"][axis] for axis in ("Sag", "Cor", "Tra")], 1)
    heads["phase_dir"], heads["read_dir"], heads["slice_dir"] = _rotated_axes(place["Quaternion"])
    heads["sample_time_us"] = _dwell_us(measurement, records)
    return heads


def _rotated_axes(quaternions: np.ndarray) -> np.ndarray:
    """Turn x, y and z by quaternions (readout, 4) whose scalar comes first; give (axis, readout, 3).

    What is no rotation gives zeros, which stand for an unknown orientation.
    """
    is_unit = abs(np.linalg.norm(quaternions.astype(float), axis=1, keepdims=True) - 1) < 0.01
    scalar, vector = np.split(np.where(is_unit, quaternions, 0).astype(float), [1], 1)
    axes = np.eye(3)[:, None]
    twice = 2 * np.cross(vector, axes)
    return (axes + scalar * twice + np.cross(vector, twice)) * is_unit


def _dwell_us(measurement: Measurement, records: np.ndarray) -> np.ndarray:
    """The protocol gives a dwell time for each echo. That of noise follows siemens_to_ismrmrd's rules."""
    protocol, samples = measurement.protocol, records["SamplesInScan"]
    listed = [(ns or 0) / 1000 for ns in protocol.get("MeasYaps.sRXSPEC.alDwellTime", [0])]
    name = protocol.get("MeasYaps.tProtocolName")
    noise: float | np.ndarray
    if name == "AdjCoilSens" or " XA" in str(protocol.get("Dicom.SoftwareVersions")):
        noise = 5
    elif name == "AdjQuietCoilSens":
        noise = 4
    else:
        noise = 1e6 / 130 / samples if measurement.is_vb else 76800.0 // samples / 10
    imaging = np.take(listed, records["Counter"]["Eco"], mode="clip")
    return np.where(marked(records, "NOISEADJSCAN"), noise, imaging)


def _blade_numbers(heads: np.ndarray, begins: np.ndarray) -> np.ndarray:
    """Count, within each image, the readouts that begin a blade."""
    if not begins.any():
        return np.zeros(len(heads), int)
    images = heads["idx"][["average", "slice", "contrast", "phase", "repetition", "set"]].tolist()
    begun: Counter[tuple[int, ...]] = Counter()
    numbers = []
    for image, first in zip(images, begins.tolist(), strict=True):
        begun[image] += first
        numbers.append(max(0, begun[image] - 1))
    return np.array(numbers)
