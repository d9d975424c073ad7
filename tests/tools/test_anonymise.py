import ismrmrd
import numpy as np
import pytest

from mocostream.chains.api import reconstruct
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.anonymous import anonymous
from mocostream.gadgets.io.inputs.headers import header_of, user_parameters
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.io.sources import open_raw
from mocostream.gadgets.messages import Header, Readouts
from mocostream.gadgets.mrd.header import HEADER_SETTINGS
from mocostream.gadgets.mrd.waveforms import WAVEFORM_HEAD, Waveform
from mocostream.tools.anonymise import command
from support.finished_images import HEADER
from support.scans import scan_of
from support.siemens_files import protocol, readout, write_dat

HIDING_PLACES = """<!-- SECRET --><SECRET>1</SECRET><measurementInformation note="SECRET">SECRET
  <patientPosition>HFS SECRET</patientPosition></measurementInformation><userParameters>
  <userParameterLong><name>SECRET</name><value>19710309</value></userParameterLong>
  <userParameterString><name>lTurboFactor</name><value>SECRET</value></userParameterString>
  <userParameterBase64><name>lNBlade</name><value>SECRET</value></userParameterBase64></userParameters>"""


def test_the_copy_gives_the_same_image_and_holds_no_identifier(tmp_path):
    header, *runs = simulated_messages(scan_of())
    personal = HEADER.xml.partition(b">")[2].rpartition(b"<sequenceParameters>")[0]
    xml = header.xml.replace(b"<acquisitionSys", personal + HIDING_PLACES.encode() + b"<acquisitionSys", 1)
    runs = [Readouts(run.heads.copy(), run.data, run.trajectory) for run in runs]
    for run in runs:
        run.heads["acquisition_time_stamp"] += 20_000_000
        run.heads["measurement_uid"] = 40417
    breath = Waveform(np.zeros((), WAVEFORM_HEAD), np.ones((1, 4), np.uint32))
    breath.head[["channels", "number_of_samples", "waveform_id", "time_stamp"]] = 1, 4, 2, 19_999_000
    lead = (
        next(run for run in runs if not run.heads["flags"].any()).heads["acquisition_time_stamp"][0]
        - 19_999_000
    )
    write_raw(raw := tmp_path / "raw.h5", [Header(xml), breath, *runs])
    command(raw, copy := tmp_path / "copy.h5")
    with open_raw(copy) as scan:
        header, breath, *runs = scan
    first = next(run for run in runs if not run.heads["flags"].any()).heads["acquisition_time_stamp"][0]
    assert first - breath.head["time_stamp"] == lead
    for text in (
        "SECRET",
        "Zo",
        "40417",
        "1971",
        "2024",
        "07:08",
        "S77",
        "880123",
        "1.2.826",
        "61.5",
        "blade",
    ):
        assert text.encode() not in header.xml
    assert (
        b"SECRET" not in copy.read_bytes() and header.text("measurementInformation/patientPosition") == "HFS"
    )
    heads = np.concatenate([run.heads for run in runs])
    assert not heads["measurement_uid"].any() and heads["acquisition_time_stamp"].max() < 10**5
    before, after = reconstruct(raw), reconstruct(copy)
    assert np.array_equal(before.corrected, after.corrected)
    assert np.array_equal(before.motion[0].times_s, after.motion[0].times_s)
    with pytest.raises(Refusal, match="is an input"):
        command(raw, raw, force=True)


def test_a_siemens_file_becomes_valid_ismrmrd_that_keeps_its_sign_and_its_pace(tmp_path):
    secrets = {
        "config": {"tPatientName": "SECRET"},
        "dicom": {"InstitutionName": "SECRET", "tProtocolName": "SECRET"},
    }
    lines = [readout(np.ones((2, 8)), TimeStamp=stamp) for stamp in (86400 * 400 - 3, 5)]
    raw = write_dat(
        tmp_path / "meas.dat", (protocol(sKSpace__ucTrajectory=8, sKSpace__lRadialViews=17, **secrets), lines)
    )
    command(raw, tmp_path / "copy.h5")
    with open_raw(tmp_path / "copy.h5") as scan:
        header, *runs = scan
    assert b"SECRET" not in header.xml and header.user_parameter("mocostream.fourier_sign") == "1"
    described = ismrmrd.xsd.CreateFromDocument(header.xml).encoding[0].trajectoryDescription
    assert described.userParameterLong[0].value == 17
    assert [stamp for run in runs for stamp in run.heads["acquisition_time_stamp"]] == [24000, 24008]


@pytest.mark.parametrize(
    ("element", "cause"),
    [
        ("<sequenceParameters><sequence_type>EPI</sequence_type></sequenceParameters>", "echo-planar"),
        (
            "<userParameters><userParameterLong><name>MultiBandFactor</name><value>2</value>"
            "</userParameterLong></userParameters>",
            "simultaneous",
        ),
    ],
)
def test_the_copy_of_a_scan_that_is_refused_is_refused_too(tmp_path, element, cause):
    header, *runs = simulated_messages(scan_of())
    xml = header.xml.replace(b"</encoding>", b"</encoding>" + element.encode())
    write_raw(tmp_path / "raw.h5", [Header(xml), *runs])
    command(tmp_path / "raw.h5", tmp_path / "copy.h5")
    with pytest.raises(Refusal, match=cause):
        reconstruct(tmp_path / "copy.h5")


@pytest.mark.parametrize("name", HEADER_SETTINGS)
def test_the_copy_keeps_every_setting_that_the_header_states(name):
    [copy] = anonymous([header_of({"userParameters": user_parameters({f"mocostream.{name}": 1})})])
    assert copy.user_parameter(f"mocostream.{name}") == "1"
