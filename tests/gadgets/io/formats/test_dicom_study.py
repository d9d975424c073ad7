import pytest

from mocostream.gadgets.io.formats.dicom_study import study_attributes
from mocostream.gadgets.messages import Header


def study(uid="", patient="A", **measurement):
    scan = "".join(f"<{name}>{value}</{name}>" for name, value in measurement.items())
    attributes, dropped = study_attributes(
        Header(
            f"<h><subjectInformation><patientID>{patient}</patientID></subjectInformation>"
            f"<studyInformation><studyInstanceUID>{uid}</studyInstanceUID></studyInformation>"
            f"<measurementInformation><frameOfReferenceUID>{uid}</frameOfReferenceUID>{scan}"
            "</measurementInformation></h>".encode()
        )
    )
    assert not dropped
    return attributes


@pytest.mark.parametrize("local", ["30000019", "1", "7.4.1", "1.77.3"])
def test_a_local_number_becomes_one_valid_uid_for_all_scans_of_the_study(local):
    first, second, other = study(local, measurementID=1), study(local, measurementID=2), study(local, "B")
    assert first.StudyInstanceUID.startswith("2.25.") and first.StudyInstanceUID.is_valid
    assert first.StudyInstanceUID == second.StudyInstanceUID != other.StudyInstanceUID
    assert first.StudyInstanceUID != first.FrameOfReferenceUID == second.FrameOfReferenceUID


@pytest.mark.parametrize("uid", ["1.3.12.2.1107.5.2.19.1", "2.25.12", "2.16.840.1"])
def test_a_real_uid_is_kept(uid):
    assert study(uid).StudyInstanceUID == uid


@pytest.mark.parametrize(
    ("element", "values"),
    [
        ("measurementID", ["45_10_11_307", "45_10_11_308"]),
        ("measurementID", ["t2_1", "flair_1", "9" * 5000]),
        ("initialSeriesNumber", [3, 4]),
        ("seriesTime", ["10:11:12", "10:11:13.5"]),
    ],
)
def test_the_scans_of_a_study_get_series_numbers_of_their_own(element, values):
    numbers = [int(study(**{element: value}).SeriesNumber) for value in values]
    assert len(set(numbers)) == len(values) and all(n % 1000 == 0 and 0 < n < 2**31 - 1000 for n in numbers)
