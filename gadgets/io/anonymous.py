"""A scan without its identifiers. Only what is known to identify nobody is kept."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mocostream.gadgets.io.inputs.headers import header_of, tree_of
from mocostream.gadgets.messages import Header, Message, Readouts, Waveform
from mocostream.gadgets.mrd.header import HEADER_SETTINGS, SETTING
from mocostream.gadgets.mrd.records import COUNTER_NAMES, TICKS_PER_DAY, Flag, flagged

KEPT_NUMBERS = re.compile(
    r"acquisitionSystemInformation/(systemFieldStrength_T|relativeReceiverNoiseBandwidth|receiverChannels)"
    r"|experimentalConditions/H1resonanceFrequency_Hz"
    r"|encoding/((encoded|recon)Space/(matrixSize|fieldOfView_mm)/[xyz]|echoTrainLength)"
    r"|encoding/encodingLimits/(kspace_encoding_step_\d|average|slice|contrast|phase|repetition|set|segment"
    r"|user_\d)/(minimum|maximum|center)"
    r"|encoding/parallelImaging/(accelerationFactor/kspace_encoding_step_\d|multiband/(spacing/dZ|deltaKz"
    r"|multiband_factor|calibration_encoding))"
    r"|sequenceParameters/(TR|TE|TI|flipAngle_deg|echo_spacing|diffusion/(bvalue|gradientDirection/(rl|ap|fh)))"
)
KEPT_WORDS = {
    "measurementInformation/patientPosition": "[HF]F(S|P|D[LR])",
    "acquisitionSystemInformation/systemVendor": "siemens|philips|ge|bruker|canon|toshiba|united imaging",
    "encoding/trajectory": "cartesian|epi|radial|goldenangle|spiral|propell[eo]r|other",
    "encoding/trajectoryDescription/identifier": r"ConventionalEPI|EPI|echo.?planar|Siemens ucTrajectory \d+",
    "sequenceParameters/sequence_type": "EPI|echo.?planar",
    "encoding/parallelImaging/calibrationMode": "embedded|interleaved|separate|external|other",
    "encoding/parallelImaging/interleavingDimension": "phase|repetition|contrast|average|other",
    "encoding/parallelImaging/multiband/calibration": "separable2D|full3D|other",
    "sequenceParameters/diffusionDimension": "|".join(COUNTER_NAMES),
}
"""Of a text at each of these paths, only the first word that the pattern knows is kept."""
KEPT_PARAMETERS = re.compile(
    rf"{re.escape(SETTING)}({'|'.join(HEADER_SETTINGS)})|(Embedded|Separate)RefLinesE[12]"
    r"|lRadialViews|lRadialInterleavesPerImage|lTurboFactor|lNBlade|dBladeCoverage|(?i:multi_?band_?factor)"
)
PHYSIOLOGY = (0, 1, 2)
"""These waveforms are the ECG, the pulse and the breathing. Others may hold anything."""
LEAD_TICKS = 24000
"""Waveforms may begin this long before the readouts."""
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def anonymous(messages: Iterable[Message]) -> Iterator[Message]:
    """Time stamps count from a minute before the first readout, so they tell no time of day."""
    start, waiting = None, list[Waveform]()
    for message in messages:
        if isinstance(message, Header):
            yield header_of(_kept(tree_of(message.root), ""))
        elif isinstance(message, Waveform) and message.head["waveform_id"] in PHYSIOLOGY:
            waiting.append(message)
        elif isinstance(message, Readouts):
            heads, stamps = message.heads.copy(), message.heads["acquisition_time_stamp"]
            is_noise = flagged(heads, Flag.NOISE)  # it may have been measured at any other time
            if start is None and not is_noise.all():
                start = max(0, int(stamps[~is_noise][0]) - LEAD_TICKS)
            heads["acquisition_time_stamp"] = _from_start(stamps, start or 0) * ~is_noise
            heads["measurement_uid"] = 0
            yield Readouts(heads, message.data, message.trajectory)
        if start is not None:
            yield from (_anonymous_waveform(waveform, start) for waveform in waiting)
            waiting.clear()


def _anonymous_waveform(waveform: Waveform, start: int) -> Waveform:
    head = waveform.head.copy()
    head["time_stamp"], head["measurement_uid"] = _from_start(head["time_stamp"], start), 0
    return Waveform(head, waveform.data)


def _from_start(stamps: np.ndarray, start: int) -> np.ndarray:
    """Count stamps from `start`, across midnight, where they start over."""
    day, stamps = TICKS_PER_DAY, stamps.astype(np.int64)
    return np.where(start - stamps > day // 2, stamps + day - start, stamps - start).clip(0)


def _kept(tree: dict[str, list[Any]], path: str) -> dict[str, list[Any]]:
    return {tag: [_kept_content(each, f"{path}{tag}") for each in contents] for tag, contents in tree.items()}


def _kept_content(content: Any, path: str) -> object:
    if re.search(r"userParameter(Long|Double|String)$", path) and isinstance(content, dict):
        name, value = (str(content.get(part, [""])[0]) for part in ("name", "value"))
        plain = NUMBER.fullmatch(value) or value in COUNTER_NAMES
        return {"name": name, "value": value} if plain and KEPT_PARAMETERS.fullmatch(name) else None
    if isinstance(content, dict):
        return _kept(content, f"{path}/")
    if path in KEPT_WORDS:
        known = re.search(rf"\b({KEPT_WORDS[path]})\b", content, re.IGNORECASE)
        return known and known[0]
    return content if KEPT_NUMBERS.fullmatch(path) and NUMBER.fullmatch(content) else None
