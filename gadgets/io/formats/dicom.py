"""Images as a folder of DICOM files, one for each slice or partition."""

import re
from collections.abc import Iterator
from copy import deepcopy
from datetime import datetime
from importlib.metadata import version
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.formats.dicom_study import assign, decimal, fitted, sequence_time, study_attributes
from mocostream.gadgets.io.formats.placement import (
    UNORIENTED,
    is_oriented,
    patient_axes,
    voxel_mm,
    voxel_to_patient,
)
from mocostream.gadgets.io.image_record import image_comments
from mocostream.gadgets.io.results import Results, StoredImage, series_label
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Header, Image, Notice, Series

FILE_NAME = re.compile(f"({'|'.join(Series.__members__).lower()})(_phase)?_\\d{{4,}}\\.dcm")
BRIGHTEST = 2**15 - 1
"""A scan's brightest pixel is stored as this, which reads alike as a signed and an unsigned number."""
PHASE_SERIES_STEP = 5
"""The phase of complex images is a series of its own, this many numbers above their magnitude."""


class Scale(NamedTuple):
    """A pixel's value is `intercept` + `slope` * its stored value."""

    slope: float
    intercept: float = 0


PHASE = Scale(2 * np.pi / BRIGHTEST, -np.pi)


def claims(folder: Path) -> list[Path]:
    """Give the files of an earlier run. Whatever else the folder holds stays."""
    if folder.exists() and not folder.is_dir():
        raise Refusal(f"{folder} is a file, but DICOM is written into a folder")
    earlier = [path for path in folder.glob("*.dcm") if FILE_NAME.fullmatch(path.name)]
    return sorted({folder / "corrected_0001.dcm", *earlier})


def write(results: Results, folder: Path, staging: Staging) -> None:
    study, dropped = study_attributes(results.header)
    if dropped:
        results.add(Notice(f"the DICOM files lack the header's {', '.join(dropped)}: not valid in DICOM"))
    if not all(is_oriented(stored.image.view) for stored in results.series(Series.CORRECTED)):
        results.add(Notice(UNORIENTED))
    every_series = {series: results.series(series) for series in results.series_present()}
    peak = max(abs(stored.loaded().pixels).max() for images in every_series.values() for stored in images)
    magnitude = Scale((float(peak) or 1) / BRIGHTEST)
    for series, images in every_series.items():
        parts = {"": magnitude} | ({"_phase": PHASE} if np.iscomplexobj(images[0].loaded().pixels) else {})
        for part, scale in parts.items():
            numbers = count(1)
            for _, of_encoding in groupby(images, lambda stored: stored.image.key.encoding):
                for instance in instances(results.header, study, list(of_encoding), scale):
                    instance.InstanceNumber = number = next(numbers)
                    path = staging.path(folder / f"{series.name.lower()}{part}_{number:04}.dcm")
                    instance.save_as(path, enforce_file_format=True)


def instances(header: Header, study: Dataset, images: list[StoredImage], scale: Scale) -> Iterator[Dataset]:
    """Give one DICOM series: of the images' phase if `scale` is `PHASE`, and else of their magnitude."""
    shared = deepcopy(study)
    assign(shared, series_attributes(study, [stored.image for stored in images], scale))
    oriented = all(is_oriented(stored.image.view) for stored in images)
    if not oriented:
        for keyword in ("FrameOfReferenceUID", "MagneticFieldStrength"):
            shared.pop(keyword, None)
    for stored in images:
        image = stored.loaded()
        values = (np.angle if scale is PHASE else np.abs)(image.pixels).astype(float)
        planes = np.rint((values - scale.intercept) / scale.slope).clip(0, BRIGHTEST).astype("<u2")
        planes = planes.reshape(-1, *planes.shape[-2:])
        level = BRIGHTEST if scale is PHASE else float(np.percentile(planes, 99.7)) + 1
        for depth, plane in enumerate(planes):
            instance = Dataset()
            instance.update(shared)
            assign(instance, mr_attributes(header, image, depth) if oriented else CAPTURE_ATTRIBUTES)
            instance.file_meta = FileMetaDataset()
            instance.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            instance.SOPInstanceUID = uid.generate_uid(None)
            instance.AcquisitionNumber = image.key.repetition + 1
            instance.ImageComments = fitted(f"{image_comments(image)} [{image.key}]", 10240)
            instance.PixelSpacing = [decimal(size) for size in voxel_mm(image.view)[1::-1]]
            instance.WindowCenter, instance.WindowWidth = round(level / 2), round(level)
            instance.set_pixel_data(plane, "MONOCHROME2", 16, generate_instance_uid=False)
            yield instance


def series_attributes(study: Dataset, images: list[Image], scale: Scale) -> dict[str, object]:
    first, is_phase, now = images[0], scale is PHASE, datetime.now()
    label = "PHASE_" * is_phase + series_label(images)
    source = fitted(study.get("SeriesDescription") or study.get("ProtocolName", ""), 63 - len(label))
    chain = first.attributes.get("MocostreamChain", "")
    return {
        "Modality": "MR",
        "SeriesInstanceUID": uid.generate_uid(None),
        "SeriesNumber": int(study.SeriesNumber)
        + 10 * first.key.encoding
        + first.series
        + PHASE_SERIES_STEP * is_phase,
        "SeriesDescription": f"{source} {label}".strip(),
        "Laterality": "",
        "ImageType": ["DERIVED", "SECONDARY", "PHASE MAP" if is_phase else "OTHER"],
        "DerivationDescription": fitted(f"Research software, not for diagnosis: mocostream {chain}", 1024),
        "SoftwareVersions": f"mocostream {version('mocostream')}",
        "ContentDate": f"{now:%Y%m%d}",
        "ContentTime": f"{now:%H%M%S}",
        "RealWorldValueMappingSequence": [value_mapping(scale)],
    }


def value_mapping(scale: Scale) -> Dataset:
    """Rescale Slope is no part of an MR image, and viewers mishandle the tiny ones that raw data needs."""
    mapping, units = Dataset(), Dataset()
    units.CodingSchemeDesignator = "UCUM"
    if scale is PHASE:
        units.CodeValue, units.CodeMeaning = "rad", "radian"
        mapping.LUTLabel, mapping.LUTExplanation = "PHASE", "Phase from -pi to pi"
    else:
        units.CodeValue, units.CodeMeaning = "[arb'U]", "arbitrary unit"
        mapping.LUTLabel, mapping.LUTExplanation = "SIGNAL", "Magnitude on the scale of the raw data"
    mapping.MeasurementUnitsCodeSequence = [units]
    mapping.add_new("RealWorldValueFirstValueMapped", "US", 0)
    mapping.add_new("RealWorldValueLastValueMapped", "US", BRIGHTEST)
    mapping.RealWorldValueIntercept, mapping.RealWorldValueSlope = float(scale.intercept), scale.slope
    return mapping


CAPTURE_ATTRIBUTES = {
    "SOPClassUID": uid.SecondaryCaptureImageStorage,
    "ConversionType": "WSD",
    "PatientOrientation": "",
}
"""An MR image must state its orientation. Rather than guess one, an unoriented image is a mere picture."""


def mr_attributes(header: Header, image: Image, depth: int) -> dict[str, object]:
    view, key = image.view, image.key
    corner = voxel_to_patient(view) @ (0, 0, depth, 1)
    axes = patient_axes(view)
    return {
        "SOPClassUID": uid.MRImageStorage,
        "PositionReferenceIndicator": "",
        "ImagePositionPatient": [f"{value:z.5f}" for value in corner[:3]],
        "ImageOrientationPatient": [f"{value:z.9f}" for value in axes[:2].ravel()],
        "SliceLocation": f"{corner[:3] @ axes[2]:z.5f}",
        "SliceThickness": decimal(voxel_mm(view)[2]),
        "MRAcquisitionType": f"{len(view.output.shape)}D",
        "ScanningSequence": "RM",
        "SequenceVariant": "NONE",
        "ScanOptions": "",
        "RepetitionTime": sequence_time(header, "TR", key.contrast),
        "EchoTime": sequence_time(header, "TE", key.contrast),
        "EchoTrainLength": "",
        "EchoNumbers": key.contrast + 1,
        "TemporalPositionIdentifier": key.phase + 1,
    }
