"""Images as NIfTI-1 volumes, one file for each regular stack of slices in each series."""

import gzip
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Extension, Nifti1Header

from mocostream.gadgets.io.formats.placement import UNORIENTED, is_oriented, patient_axes, voxel_to_patient
from mocostream.gadgets.io.image_record import image_meta
from mocostream.gadgets.io.results import Results, StoredImage, series_label
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Notice, Series

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
TOLERANCE_MM = 0.02


@dataclass(frozen=True, eq=False)
class Stack:
    """These are images that one affine describes: parallel, evenly spaced slices, or a single slab."""

    images: list[StoredImage]
    affine: np.ndarray
    """This (4, 4) matrix leads from indices x, y, z to left, posterior, superior."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The volume has this many voxels along x, y and z."""
        return (*self.images[0].image.view.output.shape[::-1], len(self.images))[:3]

    def lies_like(self, other: "Stack") -> bool:
        """Tell whether the volumes' corners coincide."""
        offsets = np.abs(self.affine - other.affine) @ (*self.shape, 1)
        return self.shape == other.shape and offsets.max() < TOLERANCE_MM


def claims(path: Path) -> list[Path]:
    stem, ending = _split(path)
    further = re.compile(
        f"{re.escape(stem)}_({'|'.join(Series.__members__).lower()})_stack\\d+{re.escape(ending)}"
    )
    earlier = [other for other in path.parent.glob("*_stack*") if further.fullmatch(other.name)]
    return [path, _name(path, Series.UNCORRECTED, 1), *earlier]


def write(results: Results, path: Path, staging: Staging) -> None:
    """Volumes that lie alike, such as contrasts and repetitions, share a file along its fourth axis."""
    if not all(is_oriented(stored.image.view) for stored in results.series(Series.CORRECTED)):
        results.add(Notice(UNORIENTED))
    for series in results.series_present():
        files: list[list[Stack]] = []
        for _, volume in groupby(results.series(series), lambda stored: stored.image.key._replace(slice=0)):
            for stack in stacks(list(volume)):
                alike = next((volumes for volumes in files if stack.lies_like(volumes[0])), None)
                if alike:
                    alike.append(stack)
                else:
                    files.append([stack])
        for number, volumes in enumerate(files, 1):
            write_volumes(staging.path(_name(path, series, number)), volumes)


def _split(path: Path) -> tuple[str, str]:
    start = path.name.lower().rindex(".nii")
    return path.name[:start], path.name[start:]


def _name(path: Path, series: Series, number: int) -> Path:
    stem, ending = _split(path)
    firsts = {Series.CORRECTED: "", Series.UNCORRECTED: "_uncorrected"}
    part = firsts[series] if number == 1 and series in firsts else f"_{series.name.lower()}_stack{number}"
    return path.with_name(stem + part + ending)


def stacks(images: list[StoredImage]) -> Iterator[Stack]:
    """Split the slices of one volume wherever they turn, change size or are unevenly spaced."""
    families: list[list[Stack]] = []
    for stored in images:
        single = Stack([stored], voxel_to_patient(stored.image.view))
        family = next((family for family in families if _stackable(family[0], single)), None)
        if family:
            family.append(single)
        else:
            families.append([single])
    for family in families:
        view = family[0].images[0].image.view
        if not is_oriented(view):
            yield Stack([single.images[0] for single in family], family[0].affine)
            continue
        normal = patient_axes(view)[2]
        family.sort(key=lambda single: single.affine[:3, 3] @ normal)
        gaps = np.diff([single.affine[:3, 3] @ normal for single in family])
        step = gaps[gaps > TOLERANCE_MM].min(initial=np.inf)
        for run in np.split(np.arange(len(family)), 1 + np.flatnonzero(np.abs(gaps - step) > TOLERANCE_MM)):
            affine = family[run[0]].affine.copy()
            if len(run) > 1:
                affine[:3, 2] = normal * gaps[run[:-1]].mean()
            yield Stack([family[index].images[0] for index in run], affine)


def _stackable(first: Stack, second: Stack) -> bool:
    """Tell whether two slices differ only by a shift across their plane."""
    view, other = first.images[0].image.view, second.images[0].image.view
    if len(view.output.shape) == 3 or view.output != other.output or is_oriented(view) != is_oriented(other):
        return False
    normal, moved = patient_axes(view)[2], second.affine.copy()
    moved[:3, 2] = first.affine[:3, 2]
    moved[:3, 3] -= normal * (normal @ (second.affine - first.affine)[:3, 3])
    return not is_oriented(view) or first.lies_like(Stack(second.images, moved))


def write_volumes(path: Path, volumes: list[Stack]) -> None:
    """The voxels are written an image at a time. Each image's attributes go into a comment extension."""
    first, stored = volumes[0], [stored for stack in volumes for stored in stack.images]
    images = [each.image for each in stored]
    header = Nifti1Header(endianness="<")
    dtype = "<c8" if np.iscomplexobj(stored[0].loaded().pixels) else "<f4"
    header.set_data_dtype(dtype)
    header.set_data_shape((*first.shape, len(volumes)) if len(volumes) > 1 else first.shape)
    header.set_xyzt_units("mm")
    frame = "scanner" if is_oriented(images[0].view) else "unknown"
    header.set_qform(LPS_TO_RAS @ first.affine, frame)
    header.set_sform(LPS_TO_RAS @ first.affine, frame)
    warnings = [text for image in images for text in image.warnings]
    header["descrip"] = ": ".join([series_label(images), *warnings[:1]]).encode("ascii", "replace")[:79]
    notes = {"images": [{**image.key._asdict(), **image_meta(image)} for image in images]}
    header.extensions.append(Nifti1Extension("comment", json.dumps(notes).encode()))
    with gzip.GzipFile(path, "wb", 1, mtime=0) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        header.write_to(file)
        for each in stored:
            file.write(each.loaded().pixels.astype(dtype).tobytes())
