"""Small Siemens .dat files, whose records twixtools writes."""

import struct
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
from twixtools import write_twix
from twixtools.mdb import Mdb_local

TRANSVERSE = (np.sqrt(0.5), 0, 0, np.sqrt(0.5))
"""This quaternion reads toward the patient's right, with the phase toward the back."""


def protocol(matrix=32, fov_mm=240, coils=("A", "B"), config=(), dicom=(), **settings):
    """Give a measurement's header. In the names of `settings`, two underscores stand for a dot."""
    values = {
        "sKSpace.lBaseResolution": matrix,
        "sKSpace.lPhaseEncodingLines": matrix,
        "sKSpace.ucDimension": "0x2",
        "sKSpace.ucTrajectory": "0x1",
        "sSliceArray.asSlice[0].dReadoutFOV": fov_mm,
        "sSliceArray.asSlice[0].dPhaseFOV": fov_mm,
        "sSliceArray.asSlice[0].dThickness": 4,
        "sRXSPEC.alDwellTime[0]": 5000,
        "alTR[0]": 3000000,
        "alTE[0]": 90000,
    } | {name.replace("__", "."): value for name, value in settings.items()}
    for number, coil in enumerate(coils):
        element = f"sCoilSelectMeas.aRxCoilSelectData[0].asList[{number}]"
        values[f"{element}.lElementSelected"] = 1
        values[f"{element}.lADCChannelConnected"] = number + 1
        values[f"{element}.sCoilElementID.tElement"] = f'"{coil}"'
    listed = "".join(f"{name}\t = \t{value}\n" for name, value in values.items())

    def parameters(values):
        return "".join(f'<ParamString."{name}">  {{ "{value}"  }}\n' for name, value in values.items())

    buffers = {
        "Config": parameters({"MeasUID": 77, **dict(config)}),
        "Dicom": parameters({"lFrequency": 123200000, "tPatientPosition": "HFS", **dict(dicom)}),
        "MeasYaps": f"### ASCCONV BEGIN ###\n{listed}\n### ASCCONV END ###\n",
    }
    body = b"".join(
        name.encode() + b"\0" + struct.pack("<I", len(text)) + text.encode("latin1")
        for name, text in buffers.items()
    )
    body += bytes(-(len(body) + 8) % 32)
    return struct.pack("<II", len(body) + 8, len(buffers)) + body


def readout(data, *flags, quaternion=TRANSVERSE, position=(0, 0, 0), is_vb=False, **fields):
    """`fields` name counters, such as Lin, or other fields of the record, such as CenterLin."""
    block = Mdb_local(np.asarray(data), version_is_ve=not is_vb)
    record = block.mdh
    record.CenterCol = data.shape[1] // 2
    for name, value in fields.items():
        setattr(record.Counter if hasattr(record.Counter, name) else record, name, value)
    record.SliceData.Quaternion[:] = quaternion
    place = record.SliceData.SlicePos
    place.Sag, place.Cor, place.Tra = position
    for flag in flags:
        block.add_flag(flag)
    return block


def write_dat(path, *measurements):
    """Each measurement is a protocol and its readouts. Those of software VB give a file of that layout."""
    header, readouts = measurements[0]
    if not readouts[0].version_is_ve:
        last = readout(np.zeros((1, 16)), "ACQEND", is_vb=True)
        rows = [bytes(block.mdh) + row.tobytes() for block in [*readouts, last] for row in block.data]
        path.write_bytes(header + b"".join(rows))
        return path
    scans = [{"hdr_str": np.frombuffer(header, "S1"), "mdb": blocks} for header, blocks in measurements]
    with redirect_stdout(StringIO()):
        write_twix(scans, str(path))
    return path
