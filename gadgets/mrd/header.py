"""The XML header of a scan, read leniently: only the elements that are asked for must be right."""

from math import isfinite
from xml.etree import ElementTree

from mocostream.core import limits
from mocostream.core.errors import Refusal

SETTING = "mocostream."
"""A user parameter of this prefix states a setting of `accumulate_shots` for its scan."""
HEADER_SETTINGS = ("fourier_sign", "trajectory_scale", "blade_counter", "readout_oversampling")
"""These settings may be stated so."""


class Header:
    """This is the first message of every stream."""

    def __init__(self, xml: bytes) -> None:
        if len(xml) > limits.HEADER_BYTES:
            raise Refusal(f"the header is larger than {limits.HEADER_BYTES} bytes")
        self.rereadable = False
        """Whoever runs the chain sets this if it will start again with `wait_for_end` on `LateReadouts`."""
        self.xml = xml.rstrip(b"\0").strip()
        try:
            self.root = ElementTree.fromstring(self.xml)
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise Refusal(f"the header is not well-formed XML: {error}") from error
        for element in self.root.iter():
            element.tag = element.tag.rpartition("}")[2]

    def user_parameter(self, name: str) -> str:
        """Give the value of the entry of `userParameters` with this name, whatever its type, or ""."""
        entries = (
            entry for entry in self.root.iterfind("userParameters/*") if entry.findtext("name") == name
        )
        return next((entry.findtext("value", "").strip() for entry in entries), "")

    def text(self, path: str) -> str:
        """Give the text at a path such as "subjectInformation/patientID", or "" where there is none."""
        return self.root.findtext(path, "").strip()


def number(element: ElementTree.Element, path: str, default: float) -> float:
    """Read the number at `path`, or give `default` where there is none."""
    try:
        value = float(element.findtext(path, ""))
    except ValueError:
        return default
    return value if isfinite(value) else default
