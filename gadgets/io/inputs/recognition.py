"""Telling the format of a file from its first bytes, and saying what to do with those that are not read."""

import re
import struct
from pathlib import Path
from typing import Literal

import h5py

START_BYTES = 400
"""Every signature below lies within this many bytes of the start."""
PULSEQ_SIGNATURE = "PulseqSignature"
"""A Pulseq scan has this user parameter: the hash of its .seq file, or "unknown"."""

IMAGES = "images, not raw data, and motion is found in the raw data: export that from the scanner"
ARRAYS = "which has no header: pass its arrays to mocostream.chains.api.reconstruct_arrays"
GE = "convert it with ge2ismrmrd (ismrmrd/ge_to_ismrmrd)"
PHILIPS = "Philips raw data: convert the .raw, .lab and .sin files with philips_to_ismrmrd"
BRUKER = "Bruker ParaVision raw data: convert the scan's folder with bruker_to_ismrmrd"

BY_CONTENT = {
    rb".{0,200}GE_MED_NMR": f"a GE P-file: {GE}",
    rb".{128}DICM": f"DICOM, which holds {IMAGES}",
    rb".{344}n[+i]1\0|.{4}n[+i]2\0": f"NIfTI, which holds {IMAGES}",
    rb"MATLAB \d\.\d MAT-file": f"a MATLAB file, {ARRAYS}",
    rb"\x93NUMPY": f"a NumPy array, {ARRAYS}",
    rb"# Pulseq sequence": "a Pulseq sequence: give the raw data, and this file with --sequence",
}
BY_NAME = {
    r"p\d{5}\.7": f"a GE P-file: {GE}",
    r".*\.(raw|lab|sin)": PHILIPS,
    r".*\.(data|list|cpx)": f"an export for which there is no converter of {PHILIPS}",
    r"fid|ser|acqp|method|rawdata\.job\d+": BRUKER,
    r".*\.(cfl|hdr)": f"a BART array, {ARRAYS}",
    r".*\.npz": f"a NumPy archive, {ARRAYS}",
    r".*\.(nii\.gz|par|rec|ima)": f"a file of {IMAGES}",
    r".*\.(zip|gz|tgz|tar|7z|xz|bz2)": "an archive: unpack it first",
}


def readable_format(start: bytes) -> Literal["siemens", "mrd2"] | None:
    """Name the module that reads a file which starts with these bytes."""
    if start.startswith((b"yardl", b'{"yardl"')):
        return "mrd2"
    zero, measurements, offset = struct.unpack_from("<II8xQ", start.ljust(24, b"\0"))
    has_directory = zero == 0 and 1 <= measurements <= 64 and offset > 0 and offset % 512 == 0
    return "siemens" if has_directory or start[8:15] == b"Config\0" else None


def foreign_file(path: Path, start: bytes) -> str | None:
    """Say what a known format is, and how to go on from it."""
    told = [text for pattern, text in BY_CONTENT.items() if re.match(pattern, start, re.DOTALL)]
    told += [text for pattern, text in BY_NAME.items() if re.fullmatch(pattern, path.name.lower())]
    return told[0] if told else None


def foreign_folder(path: Path) -> str:
    if (path / "acqp").exists():
        return BRUKER
    return "a directory: name one raw file, or use mocostream batch"


def foreign_hdf5(file: h5py.File) -> str | None:
    if "ismrmrd_header" in file and "kspace" in file:
        return (
            "a fastMRI file, whose k-space has been sorted and has lost the times and geometry of its lines"
        )
    if Path(file.filename).name.lower().startswith("scanarchive") or {"Header", "Data"} <= set(file):
        return f"a GE ScanArchive: {GE}"
    return f"a MATLAB file, {ARRAYS}" if file.userblock_size == 512 else None
