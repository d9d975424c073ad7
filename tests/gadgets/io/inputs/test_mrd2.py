import datetime

import ismrmrd
import mrd
import numpy as np
import pytest

from mocostream.chains.api import reconstruct
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.io.sources import open_raw
from support.scans import image_error, scan_of


def full_header():
    def space(factor):
        size, fov = (
            mrd.MatrixSizeType(x=96 * factor, y=96, z=1),
            mrd.FieldOfViewMm(x=240.0 * factor, y=240.0, z=5.0),
        )
        return mrd.EncodingSpaceType(matrix_size=size, field_of_view_mm=fov)

    limits = mrd.EncodingLimitsType(segment=mrd.LimitType(maximum=9), user_0=mrd.LimitType())
    parallel = mrd.ParallelImagingType(
        acceleration_factor=mrd.AccelerationFactorType(kspace_encoding_step_1=1, kspace_encoding_step_2=1),
        calibration_mode=mrd.CalibrationMode.NOACCELERATION,
        multiband=mrd.MultibandType(spacing=[mrd.MultibandSpacingType(d_z=[0.0])], multiband_factor=1),
    )
    encoding = mrd.EncodingType(
        encoded_space=space(2),
        recon_space=space(1),
        encoding_limits=limits,
        trajectory=mrd.Trajectory.OTHER,
        parallel_imaging=parallel,
    )
    return mrd.Header(
        subject_information=mrd.SubjectInformationType(
            patient_id="7",
            patient_weight_kg=60.0,
            patient_height_m=1.5,
            patient_birthdate=datetime.date(1971, 3, 9),
            patient_gender=mrd.PatientGender.F,
        ),
        study_information=mrd.StudyInformationType(
            study_time=mrd.Time.from_components(7, 8, 9), study_instance_uid="1.2.3"
        ),
        measurement_information=mrd.MeasurementInformationType(
            patient_position=mrd.PatientPosition.H_FS, frame_of_reference_uid="1.2"
        ),
        acquisition_system_information=mrd.AcquisitionSystemInformationType(system_field_strength_t=3.0),
        experimental_conditions=mrd.ExperimentalConditionsType(h1resonance_frequency_hz=63870000),
        encoding=[encoding],
        sequence_parameters=mrd.SequenceParametersType(
            t_e=[90.0], flip_angle_deg=[150.0], echo_spacing=[7.0]
        ),
        user_parameters=mrd.UserParametersType(
            user_parameter_base64=[mrd.UserParameterBase64Type(name="a", value="YQ==")]
        ),
    )


def write(path, writer, runs):
    items = [
        mrd.StreamItem.WaveformUint32(mrd.WaveformUint32(waveform_id=2, data=np.ones((1, 4), np.uint32)))
    ]
    for run in runs:
        for head, data, trajectory in zip(run.heads, run.data, run.trajectory, strict=True):
            counters = {name: int(head["idx"][name]) for name in ("kspace_encode_step_1", "segment")}
            stated = mrd.AcquisitionHeader(
                flags=mrd.AcquisitionFlags(int(head["flags"])),
                idx=mrd.EncodingCounters(**counters, user=[4, 5]),
                read_dir=head["read_dir"],
                sample_time_us=5.0,
            )
            items.append(
                mrd.StreamItem.Acquisition(mrd.Acquisition(head=stated, data=data, trajectory=trajectory.T))
            )
    with writer(str(path)) as file:
        file.write_header(full_header())
        file.write_data(items)
    return path


def test_a_binary_stream_is_corrected(tmp_path):
    path = write(tmp_path / "raw.mrd", mrd.BinaryMrdWriter, list(simulated_messages(scan := scan_of()))[1:])
    assert image_error(reconstruct(path), scan) < 0.08
    whole = path.read_bytes()
    for cause, changed in {
        "cut short": whole[:-999],
        "another schema": whole.replace(b"kspaceEncodeStep1", b"kspaceEncodeStep7"),
    }.items():
        path.write_bytes(changed)
        with pytest.raises(Refusal, match=cause):
            reconstruct(path)


@pytest.mark.parametrize("writer", [mrd.BinaryMrdWriter, mrd.NDJsonMrdWriter])
def test_the_header_and_the_heads_become_those_of_version_1(tmp_path, writer):
    sent = list(simulated_messages(scan_of()))[-1]
    with open_raw(write(tmp_path / "raw", writer, [sent])) as scan:
        header, waveform, run = scan
    assert (waveform.head["waveform_id"], waveform.head["number_of_samples"], waveform.data.sum()) == (
        2,
        4,
        4,
    )
    assert np.array_equal(run.data, sent.data) and np.array_equal(run.trajectory, sent.trajectory)
    assert np.array_equal(run.heads["read_dir"], sent.heads["read_dir"])
    assert np.array_equal(run.heads["idx"]["segment"], sent.heads["idx"]["segment"])
    assert run.heads["idx"]["user"][0, :3].tolist() == [4, 5, 0]
    parsed = ismrmrd.xsd.CreateFromDocument(header.xml)  # it refuses any element that the schema lacks
    assert parsed.measurementInformation.patientPosition.value == "HFS" and parsed.sequenceParameters.TE == [
        90
    ]
    assert str(parsed.studyInformation.studyTime) == "07:08:09"
