"""Some scans would give a wrong image in every chain. They are refused by name."""

import re
from xml.etree.ElementTree import Element

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.mrd.header import Header, number
from mocostream.gadgets.mrd.records import Flag, flagged

ECHO_PLANAR = "echo-planar (EPI) data need ghost and ramp corrections, which no gadget here makes"


def check_header(header: Header, encoding: Element) -> None:
    names = [encoding.findtext(path, "") for path in ("trajectory", "trajectoryDescription/identifier")]
    names.append(header.text("sequenceParameters/sequence_type"))
    if any(re.search(r"EPI|(?i:\bepi\b|echo.?planar)", name) for name in names):
        raise Refusal(ECHO_PLANAR)
    factors = [number(encoding, "parallelImaging/multiband/multiband_factor", 1)] + [
        number(entry, "value", 1)
        for entry in header.root.iterfind("userParameters/*")
        if re.fullmatch("multi_?band_?factor", entry.findtext("name", ""), re.IGNORECASE)
    ]
    if max(factors) > 1:
        raise Refusal(
            f"this multiband scan excites {max(factors):g} simultaneous slices, which no gadget here "
            "separates"
        )


def check_flags(heads: np.ndarray) -> None:
    if (flagged(heads, Flag.PHASE_CORRECTION) & flagged(heads, Flag.REVERSE)).any():
        raise Refusal(f"the scan has reversed phase-correction readouts, and {ECHO_PLANAR}")
    if flagged(heads, Flag.COMPRESSED).any():
        raise Refusal("the readouts are flagged as compressed, and have not been unpacked")
