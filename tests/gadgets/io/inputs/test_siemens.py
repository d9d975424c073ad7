import sys

import ismrmrd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mocostream.chains.api import reconstruct
from mocostream.chains.loading import load_chain
from mocostream.core.errors import Refusal
from mocostream.core.metrics import nrmse
from mocostream.gadgets.io.sources import open_raw
from mocostream.gadgets.mrd.records import Flag
from support import blobs
from support.arrays import complex_noise
from support.scans import image_error, pose_error, scan_of
from support.siemens_files import TRANSVERSE, protocol, readout, write_dat


def read(path, **options):
    with open_raw(path, **options) as scan:
        header, *runs = scan
    assert scan.total == scan.done
    return header, np.concatenate([run.heads for run in runs]), [row for run in runs for row in run.data]


def cartesian(lines=range(32), fov_y=240, **options):
    """A Siemens sample is the sum of image * exp(+2 pi i k.x)."""
    k = np.stack(np.meshgrid((np.arange(64) - 32) / 480, (np.arange(48) - len(lines) // 2) / fov_y), -1)
    data = blobs.spectrum(-k)[:, None] * np.array([[1], [0.5j]]) + 0.05 * complex_noise(1, 48, 2, 64)
    return [
        readout(
            data[line],
            *["LASTSCANINMEAS"] * (line == lines[-1]),
            Lin=line,
            CenterLin=len(lines) // 2,
            **options,
        )
        for line in lines
    ]


@pytest.mark.parametrize("is_vb", [False, True])
def test_a_cartesian_scan_lies_the_right_way_round(tmp_path, is_vb):
    header = protocol(sKSpace__lPhaseEncodingLines=48, config={"phaseOversampling": 0.5})
    lines = cartesian(range(48), fov_y=360, is_vb=is_vb, position=(1, 2, 3))
    result = reconstruct(write_dat(tmp_path / "meas.dat", (header, lines)), "sense")
    view = result.images[0].view
    assert (view.output.shape, view.output.fov_mm, view.thickness_mm) == ((32, 32), (240, 240), 4)
    assert nrmse(result.corrected[0], blobs.picture(view.output)) < 0.03 and not result.warnings
    geometry = [view.head[name] for name in ("read_dir", "phase_dir", "slice_dir", "position")]
    assert np.allclose(geometry, [[-1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 2, 3]], atol=1e-6)


@given(st.integers(0, 999))
def test_directions_are_the_quaternions_columns(tmp_path_factory, seed):
    rotation = Rotation.random(random_state=seed)
    line = readout(np.ones((1, 4)), quaternion=np.roll(rotation.as_quat(), 1))
    head = read(write_dat(tmp_path_factory.mktemp("turned") / "meas.dat", (protocol(), [line])))[1][0]
    assert np.allclose(
        [head["phase_dir"], head["read_dir"], head["slice_dir"]], rotation.as_matrix().T, atol=1e-6
    )


def test_records_and_the_protocol_reach_the_stream(tmp_path):
    data = complex_noise(0, 2, 8)
    lines = [
        readout(complex_noise(1, 2, 256), "NOISEADJSCAN"),
        readout(data, "PHASCOR", "REFLECT"),
        readout(data, "PATREFSCAN", "PATREFANDIMASCAN", Lin=3, Sli=2, Eco=1, Seg=4, Idb=5, TimeStamp=900),
        readout(data, "PATREFSCAN", "LASTSCANINMEAS"),
    ]
    patient = {"tPatientName": "Müller^<Zoë>", "PatientID": "007", "PatientBirthDay": "19710309"}
    header = protocol(
        config=patient,
        sSliceAcceleration__lMultiBandFactor=3,
        sPat__lAccelFactPE=2,
        **{"sRXSPEC.alDwellTime[1]": 7500},
    )
    header, heads, samples = read(write_dat(tmp_path / "no_suffix", (header, lines)))
    reverse = Flag.PHASE_CORRECTION | Flag.REVERSE
    assert heads["flags"].tolist() == [Flag.NOISE, reverse, Flag.CALIBRATION_AND_IMAGING, Flag.CALIBRATION]
    assert heads["sample_time_us"].tolist() == [30, 5, 7.5, 5] and np.array_equal(samples[2], data)
    counters = heads["idx"][2]
    assert counters[["kspace_encode_step_1", "slice", "contrast", "segment"]].tolist() == (3, 2, 1, 4)
    assert (counters["user"][1], heads["acquisition_time_stamp"][2]) == (5, 900)
    parsed = ismrmrd.xsd.CreateFromDocument(header.xml)
    subject = parsed.subjectInformation
    assert (subject.patientName, subject.patientID, str(subject.patientBirthdate)) == (
        "Müller^<Zoë>",
        "007",
        "1971-03-09",
    )
    assert parsed.encoding[0].parallelImaging.accelerationFactor.kspace_encoding_step_1 == 2
    assert parsed.encoding[0].parallelImaging.multiband.multiband_factor == 3
    assert (parsed.sequenceParameters.TR, parsed.sequenceParameters.TE) == ([3000], [90])


def test_noise_comes_from_the_adjustment_of_the_same_coils(tmp_path):
    surface, body = complex_noise(2, 3, 16), complex_noise(3, 2, 16)
    adjustment = (
        protocol(coils="CBA", tProtocolName='"AdjCoilSens"'),
        [readout(body, "NOISEADJSCAN"), readout(surface, "NOISEADJSCAN"), readout(surface)],
    )
    other_coils = (protocol(coils="XY"), [readout(body, "NOISEADJSCAN")])
    path = write_dat(tmp_path / "meas.dat", adjustment, other_coils, (protocol(), cartesian()))
    _, heads, samples = read(path)
    assert heads["flags"].tolist() == [Flag.NOISE] + [0] * 32 and heads["sample_time_us"][0] == 5
    assert np.array_equal(samples[0], surface[[2, 1]])
    assert len(read(path, group="1")[1]) == 3
    with pytest.raises(Refusal, match="from 1 to 3"):
        read(path, group="4")


def blade_file(path, scan, axes_turn):
    lines = []
    for shot, blade in enumerate(scan.data[0].conj()):
        angle = np.angle((scan.k[shot, 0, -1] - scan.k[shot, 0, 0]) @ (1, 1j)) * axes_turn
        turned = Rotation.from_quat(np.roll(TRANSVERSE, -1)) * Rotation.from_euler("z", -angle)
        for line in range(count := blade.shape[1]):
            flags = ["FIRST_SCAN_IN_BLADE"] * (line == 0) + ["LASTSCANINMEAS"] * (shot == len(scan.k) - 1)
            fields = {"Lin": line, "Seg": line, "CenterLin": count // 2, "TimeStamp": 400 * shot + 3 * line}
            lines.append(readout(blade[:, line], *flags, quaternion=np.roll(turned.as_quat(), 1), **fields))
    return write_dat(path, (protocol(96, coils="ABCD", sKSpace__ucTrajectory="0x8"), lines))


@pytest.mark.parametrize("axes_turn", [True, False])
def test_blades_take_their_angles_from_the_axes_or_ask_for_them(tmp_path, axes_turn):
    path, settings = blade_file(tmp_path / "blade.dat", scan := scan_of(), axes_turn), []
    if not axes_turn:
        with pytest.raises(Refusal, match="angle_step_deg"):
            reconstruct(path)
        settings = ["accumulate_shots.angle_step_deg=18"]
    result = reconstruct(path, load_chain("rigid", settings))
    assert image_error(result, scan) < 0.08 and pose_error(result.motion[0].poses, scan) < 0.2


def test_a_separate_calibration_scan_unfolds_the_image(tmp_path):
    def line(row, first, centre, *flags):
        k = np.stack([(np.arange(64) - 32) / 480, np.full(64, (row - 16) / 240)], -1)
        coils = [blobs.spectrum(-k) + 0.8j * side * blobs.spectrum(-k - (0, 1 / 400)) for side in (1, -1)]
        data = coils + 0.05 * complex_noise(row + first, 2, 64)
        return readout(data, *flags, Lin=row - first, CenterLin=centre)

    lines = [line(row, 8, 8, "PATREFSCAN") for row in range(8, 24)] + [
        line(row, 0, 16) for row in range(0, 32, 2)
    ]
    header = protocol(sPat__lAccelFactPE=2, sPat__ucRefScanMode="0x4")
    result = reconstruct(write_dat(tmp_path / "meas.dat", (header, lines)), "sense")
    assert nrmse(result.corrected[0], blobs.picture(result.images[0].view.output)) < 0.1


def test_an_aborted_scan_warns(tmp_path):
    path = write_dat(tmp_path / "meas.dat", (protocol(config={"NLinMeas": 32}), cartesian()[:22]))
    assert "10 line(s)" in reconstruct(path, "sense").warnings[0]


@pytest.mark.parametrize(
    ("settings", "flags", "cause"),
    [
        ({"sFastImaging__lEPIFactor": 32}, ["REFLECT"], "echo-planar"),
        ({"sSliceAcceleration__lMultiBandFactor": 2}, [], "simultaneous slices"),
        ({"tSequenceFileName": '"%CustomerSeq%\\pulseq"'}, [], "--sequence"),
        ({}, ["RAWDATACORRECTION"], "raw data correction"),
    ],
)
def test_scans_that_would_come_out_wrong_are_refused(tmp_path, settings, flags, cause):
    lines = cartesian()
    for line in lines[::2]:
        line.set_flags(flags)
    with pytest.raises(Refusal, match=cause):
        reconstruct(write_dat(tmp_path / "meas.dat", (protocol(**settings), lines)), "sense")


@pytest.mark.parametrize("is_vb", [False, True])
def test_a_cut_file_is_refused(tmp_path, is_vb):
    whole = write_dat(tmp_path / "whole.dat", (protocol(), cartesian(is_vb=is_vb))).read_bytes()
    for length in np.linspace(30, len(whole) - 900, 23).astype(int):
        (tmp_path / "cut.dat").write_bytes(whole[:length])
        with pytest.raises(Refusal, match=r"cut.dat: .*cut short"):
            read(tmp_path / "cut.dat")


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    path = write_dat(tmp_path / "meas.dat", (protocol(), cartesian()))
    monkeypatch.setitem(sys.modules, "twixtools.hdr_def", None)
    with pytest.raises(Refusal, match=r"install mocostream\[siemens\]"):
        read(path)
