"""The patient, study and equipment of an ISMRMRD header, as DICOM attributes."""

import re
from collections.abc import Callable, Mapping
from datetime import date, time
from math import isfinite
from uuid import NAMESPACE_OID, uuid5
from zlib import crc32

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.uid import generate_uid
from pydicom.valuerep import MAX_VALUE_LEN, format_number_as_ds, validate_value

from mocostream.gadgets.messages import Header

REQUIRED = {
    "PatientName": "subjectInformation/patientName",
    "PatientID": "subjectInformation/patientID",
    "PatientBirthDate": "subjectInformation/patientBirthdate",
    "PatientSex": "subjectInformation/patientGender",
    "StudyInstanceUID": "studyInformation/studyInstanceUID",
    "StudyDate": "studyInformation/studyDate",
    "StudyTime": "studyInformation/studyTime",
    "StudyID": "studyInformation/studyID",
    "AccessionNumber": "studyInformation/accessionNumber",
    "ReferringPhysicianName": "studyInformation/referringPhysicianName",
    "PatientPosition": "measurementInformation/patientPosition",
    "FrameOfReferenceUID": "measurementInformation/frameOfReferenceUID",
    "Manufacturer": "acquisitionSystemInformation/systemVendor",
}
"""These are present even where the header says nothing."""
OPTIONAL = {
    "PatientWeight": "subjectInformation/patientWeight_kg",
    "PatientSize": "subjectInformation/patientHeight_m",
    "StudyDescription": "studyInformation/studyDescription",
    "SeriesDate": "measurementInformation/seriesDate",
    "SeriesTime": "measurementInformation/seriesTime",
    "SeriesDescription": "measurementInformation/seriesDescription",
    "ProtocolName": "measurementInformation/protocolName",
    "ManufacturerModelName": "acquisitionSystemInformation/systemModel",
    "InstitutionName": "acquisitionSystemInformation/institutionName",
    "StationName": "acquisitionSystemInformation/stationName",
    "MagneticFieldStrength": "acquisitionSystemInformation/systemFieldStrength_T",
}
"""These identify nothing, so a text that is too long is cut."""
UID_ROOT = re.compile(r"(1\.[0-3]|2\.[0-9]+)\.")
"""Every registered UID begins so (ISO/IEC 9834-1)."""
SCOPE_OF_LOCAL_NUMBERS = (
    "acquisitionSystemInformation/deviceID",
    "acquisitionSystemInformation/deviceSerialNumber",
    "acquisitionSystemInformation/institutionName",
    "acquisitionSystemInformation/stationName",
    "subjectInformation/patientID",
    "subjectInformation/patientName",
)
SERIES_PER_SCAN, SCAN_NUMBERS = 1000, 10**6
"""A scan's series numbers lie above the scanner's own, and fit DICOM's 32 bits."""
NOT_IN_TEXT = re.compile(r"[\\\x00-\x1f\x7f-\x9f]")


def assign(dataset: Dataset, attributes: Mapping[str, object]) -> None:
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)


def fitted(text: str, size: int) -> str:
    """Give at most `size` bytes on one line, without the backslash that would make two values of one."""
    return NOT_IN_TEXT.sub(" ", text).encode()[:size].decode(errors="ignore").strip()


def decimal(number: float | str) -> str:
    if not isfinite(float(number)):
        raise ValueError(f"{number} is not finite")
    return format_number_as_ds(float(number))


CONVERTERS: dict[str, Callable[[str], str]] = {
    "DA": lambda text: date.fromisoformat(text[:10]).isoformat().replace("-", ""),
    "TM": lambda text: f"{time.fromisoformat(text):%H%M%S.%f}".removesuffix(".000000"),
    "DS": decimal,
    "CS": str.upper,
}


def attribute_value(keyword: str, text: str) -> str:
    """Spell the header's text as DICOM does. Raise ValueError if DICOM cannot hold it."""
    kind = dictionary_VR(keyword)
    value = CONVERTERS.get(kind, str)(text)
    size = MAX_VALUE_LEN.get(kind, 64)
    if keyword in OPTIONAL:
        value = fitted(value, size)
    if value != fitted(value, size) or (keyword == "PatientSex" and value not in ("M", "F", "O")):
        raise ValueError(f"{keyword} cannot hold this text")
    if kind == "PN" and max(group.count("^") for group in value.split("=")) > 4:
        raise ValueError("a name has at most five parts")
    validate_value(kind, value, config.RAISE)
    return value


def study_attributes(header: Header) -> tuple[Dataset, list[str]]:
    """Give what all images of a scan share, and the names of the elements that DICOM cannot hold."""
    study, dropped = Dataset(), []
    study.SpecificCharacterSet = "ISO_IR 192"
    assign(study, dict.fromkeys(REQUIRED, ""))
    for keyword, element in (REQUIRED | OPTIONAL).items():
        if text := header.text(element):
            try:
                setattr(study, keyword, attribute_value(keyword, text))
            except ValueError:
                dropped.append(element.rpartition("/")[2])
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        setattr(study, keyword, global_uid(header, keyword, getattr(study, keyword)))
    study.SeriesNumber = SERIES_PER_SCAN * (1 + scan_number(header, study) % SCAN_NUMBERS)
    return study, dropped


def global_uid(header: Header, keyword: str, stated: str) -> str:
    """Give the stated UID, or a new one for none.

    `siemens_to_ismrmrd` states a number that is local to the scanner. Its UID is derived from that number,
    the scanner and the patient, so it is the same for all scans of the study (DICOM PS3.5, B.2).
    """
    if not stated:
        return generate_uid(None)
    if UID_ROOT.match(stated):
        return stated
    name = "\n".join([keyword, stated, *map(header.text, SCOPE_OF_LOCAL_NUMBERS)])
    return f"2.25.{uuid5(NAMESPACE_OID, name).int}"


def scan_number(header: Header, study: Dataset) -> int:
    """Give a number that tells the scan from the others of its study, or 0 if the header has none."""
    identifier = header.text("measurementInformation/measurementID")
    if counted := re.fullmatch(r"(?:[0-9]+_)*([0-9]{1,18})", identifier):  # Siemens' ends in the scan's MID
        return int(counted[1])
    if identifier:
        return crc32(identifier.encode())
    if re.fullmatch("[0-9]{1,18}", stated := header.text("measurementInformation/initialSeriesNumber")):
        return int(stated)
    return int(study.get("SeriesTime", "0")[:6])


def sequence_time(header: Header, name: str, contrast: int) -> str:
    """Give the "TR" or "TE" of a contrast in ms, or "" where the header gives none."""
    listed = [element.text or "" for element in header.root.iterfind(f"sequenceParameters/{name}")]
    try:
        return decimal(listed[0 if name == "TR" and len(listed) == 1 else contrast])
    except (IndexError, ValueError):
        return ""
