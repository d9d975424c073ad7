"""The ISMRMRD header of a Siemens measurement."""

import re
from collections.abc import Mapping

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.inputs import headers
from mocostream.gadgets.io.inputs.headers import Tree
from mocostream.gadgets.io.inputs.recognition import PULSEQ_SIGNATURE
from mocostream.gadgets.io.inputs.twix import Protocol
from mocostream.gadgets.messages import Header
from mocostream.gadgets.mrd.header import SETTING
from mocostream.gadgets.mrd.records import LINE, PARTITION, Flag, flagged

NOISE_BANDWIDTH = 0.793
"""This share of the bandwidth passes the receiver's filter; the value is that of siemens_to_ismrmrd."""
TRAJECTORIES = {1: "cartesian", 2: "radial", 4: "spiral"}
"""The keys are values of `ucTrajectory`. BLADE is 8, for which the schema has no word but "other"."""
CALIBRATIONS = {2: "embedded", 4: "separate", 8: "separate", 16: "interleaved"}
"""The keys are values of `ucRefScanMode`."""
PLANNED_COUNTS = {LINE: "Lin", PARTITION: "Par", "slice": "Slc", "segment": "Seg", "repetition": "Rep"}
DESCRIBED = {
    "lRadialViews": "MeasYaps.sKSpace.lRadialViews",
    "lRadialInterleavesPerImage": "MeasYaps.sKSpace.lRadialInterleavesPerImage",
    "lTurboFactor": "MeasYaps.sFastImaging.lTurboFactor",
    "lNBlade": "Meas.lNBlade",
    "dBladeCoverage": "MeasYaps.sBladePara.dBladeCoverage",
}
"""The protocol says this much of blades and spokes. It holds neither their order nor their sense."""


def header(
    protocol: Protocol,
    imaging: np.ndarray,
    centres: Mapping[str, int],
    blade_counter: str | None,
    ended: bool,
) -> Header:
    """Describe the scan of the heads `imaging`. Unless it `ended` as planned, the plan widens the limits."""
    planned = {name: int(protocol.number(f"Config.N{short}Meas")) for name, short in PLANNED_COUNTS.items()}
    limits = headers.counter_limits(imaging, centres, None if ended else planned)
    reverses = bool(flagged(imaging, Flag.REVERSE).any())
    contrasts = int(protocol.number("MeasYaps.lContrasts", 1))
    settings = {f"{SETTING}fourier_sign": 1, f"{SETTING}blade_counter": blade_counter}
    return headers.header_of(
        {
            "subjectInformation": _subject(protocol),
            "measurementInformation": {
                "measurementID": int(protocol.number("Config.MeasUID")),
                "patientPosition": protocol.get("Dicom.tPatientPosition", "HFS"),
                "protocolName": protocol.get("Dicom.tProtocolName"),
                "frameOfReferenceUID": protocol.get("Config.FrameOfReference"),
            },
            "acquisitionSystemInformation": {
                "systemVendor": "SIEMENS",
                "systemModel": protocol.get("Dicom.ManufacturersModelName"),
                "systemFieldStrength_T": protocol.get("Dicom.flMagneticFieldStrength"),
                "relativeReceiverNoiseBandwidth": NOISE_BANDWIDTH,
                "receiverChannels": int(imaging["active_channels"][-1]) if len(imaging) else None,
                "coilLabel": [
                    {"coilNumber": number, "coilName": name} for number, name in enumerate(coils(protocol))
                ],
                "institutionName": protocol.get("Dicom.InstitutionName"),
            },
            "experimentalConditions": {"H1resonanceFrequency_Hz": int(protocol.number("Dicom.lFrequency"))},
            "encoding": _encoding(protocol, limits, reverses),
            "sequenceParameters": {
                "TR": [us / 1000 for us in protocol.get("MeasYaps.alTR", [])[:1] if us],
                "TE": [(us or 0) / 1000 for us in protocol.get("MeasYaps.alTE", [])[:contrasts]],
                "flipAngle_deg": protocol.get("MeasYaps.adFlipAngleDegree.0"),
            },
            "userParameters": headers.user_parameters(settings | {PULSEQ_SIGNATURE: _signature(protocol)}),
        }
    )


def coils(protocol: Protocol) -> list[str]:
    """Name the selected coil elements, in the order of their channels."""
    elements = protocol.get("MeasYaps.sCoilSelectMeas.aRxCoilSelectData.0.asList", [])
    by_channel = {
        element.get("lADCChannelConnected", 0): element.get("sCoilElementID", {})
        for element in elements
        if element.get("lElementSelected")
    }
    parts = ("tCoilID", "lCoilCopy", "tElement")
    return [":".join(str(name.get(part, "")) for part in parts) for _, name in sorted(by_channel.items())]


def _signature(protocol: Protocol) -> str | None:
    # The text is searched because the parser would take a hash of digits and one "e" for a number.
    hashed = re.search(r'"tSequenceVariant">\s*{\s*"([0-9a-f]{32})"', protocol.get("Dicom_raw", ""))
    if hashed:
        return hashed[1]
    return "unknown" if "pulseq" in str(protocol.get("MeasYaps.tSequenceFileName")).lower() else None


def _subject(protocol: Protocol) -> Tree:
    def text(name: str) -> str:
        found = re.search(rf'<ParamString\."{name}">\s*{{\s*"([^"]*)"', protocol.get("Config_raw", ""))
        stored = found[1].encode("latin1") if found and found[1].strip("x") else b""  # x is anonymous
        return (
            stored.decode() if stored.decode(errors="ignore").encode() == stored else stored.decode("latin1")
        )

    born = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text("PatientBirthDay"))
    return {
        "patientName": text("tPatientName"),
        "patientID": text("PatientID"),
        "patientBirthdate": born and "-".join(born.groups()),
        "patientGender": {1: "F", 2: "M", 3: "O"}.get(int(protocol.number("Dicom.lPatientSex"))),
    }


def _encoding(protocol: Protocol, limits: Tree, reverses: bool) -> Tree:
    def setting(path: str, default: float = 0) -> float:
        return protocol.number(f"MeasYaps.{path}", default)

    columns, kind = setting("sKSpace.lBaseResolution"), int(setting("sKSpace.ucTrajectory", 1))
    fov = [setting(f"sSliceArray.asSlice.0.{name}") for name in ("dReadoutFOV", "dPhaseFOV", "dThickness")]
    if not (columns and all(fov)):
        raise Refusal("its protocol gives no base resolution or no field of view")
    solid = setting("sKSpace.ucDimension") == 4 and setting("sKSpace.lPartitions") > 1
    oversampling = np.array(
        [
            protocol.number("Dicom.flReadoutOSFactor", 2),
            1 + protocol.number("Config.phaseOversampling", setting("sKSpace.dPhaseOversamplingForDialog")),
            1 + solid * setting("sKSpace.dSliceOversamplingForDialog"),
        ]
    )
    shown = np.array([columns, columns * fov[1] / fov[0], setting("sKSpace.lImagesPerSlab") if solid else 1])
    encoded = shown * oversampling
    encoded[2] = setting("sKSpace.lPartitions") if solid else 1
    if kind == 1:
        encoded[1] = setting("sKSpace.lPhaseEncodingLines", encoded[1])
    echo_planar = kind == 1 and reverses and setting("sFastImaging.lEPIFactor") > 1
    bands = int(setting("sSliceAcceleration.lMultiBandFactor", 1))
    described = headers.user_parameters({name: protocol.get(path) for name, path in DESCRIBED.items()})
    return {
        "encodedSpace": headers.space(encoded, fov * oversampling),
        "reconSpace": headers.space(shown, fov),
        "encodingLimits": limits,
        "trajectory": "epi" if echo_planar else TRAJECTORIES.get(kind, "other"),
        "trajectoryDescription": {"identifier": f"Siemens ucTrajectory {kind}", **described}
        if kind > 1
        else None,
        "parallelImaging": {
            "accelerationFactor": headers.acceleration(
                int(setting("sPat.lAccelFactPE", 1)), int(setting("sPat.lAccelFact3D", 1))
            ),
            "calibrationMode": CALIBRATIONS.get(int(setting("sPat.ucRefScanMode")), "other"),
            "multiband": _multiband(bands) if bands > 1 else None,
        },
    }


def _multiband(bands: int) -> Tree:
    """The schema demands every element here, though only the factor is known."""
    return {
        "spacing": {"dZ": 0},
        "deltaKz": 0,
        "multiband_factor": bands,
        "calibration": "other",
        "calibration_encoding": 0,
    }
