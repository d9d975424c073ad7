"""Writing the XML header of a scan that came without one."""

from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element, tostring

import numpy as np

from mocostream.gadgets.messages import Header
from mocostream.gadgets.mrd.records import LINE, PARTITION, counter

Tree = Mapping[str, object]
"""Tags with their content: a text, a number, a further tree, or a list of these for a repeated tag."""

NAMESPACE = "http://www.ismrm.org/ISMRMRD"
SECTIONS = (
    *("subjectInformation", "studyInformation", "measurementInformation", "acquisitionSystemInformation"),
    *("experimentalConditions", "encoding", "sequenceParameters", "userParameters", "waveformInformation"),
)
"""A header's sections stand in this order."""
LIMITED_COUNTERS = (
    *(LINE, PARTITION, "average", "slice", "contrast", "phase", "repetition", "set", "segment"),
    *(f"user_{index}" for index in range(8)),
)
"""They stand in the order of the schema."""


def header_of(tree: Tree) -> Header:
    """Make a header of a tree, whose empty branches are left out."""
    root = Element("ismrmrdHeader", xmlns=NAMESPACE)
    root.extend(child for tag in SECTIONS for child in _elements(tag, tree.get(tag)))
    return Header(b'<?xml version="1.0"?>' + tostring(root))


def _elements(tag: str, content: object) -> list[Element]:
    if isinstance(content, list):
        return [element for each in content for element in _elements(tag, each)]
    element = Element(tag)
    if isinstance(content, Mapping):
        element.extend(child for name, part in content.items() for child in _elements(name, part))
    elif content is not None:
        text = f"{content:.9g}" if isinstance(content, float) else str(content)
        element.text = "".join(filter(str.isprintable, text))
    return [element] if len(element) or element.text else []


def tree_of(element: Element) -> dict[str, list[Any]]:
    """Give the tree that `header_of` turns into the children of this element."""
    tree: dict[str, list[Any]] = {}
    for child in element:
        tree.setdefault(child.tag, []).append(tree_of(child) if len(child) else (child.text or "").strip())
    return tree


def space(matrix: Sequence[float] | np.ndarray, fov_mm: Sequence[float] | np.ndarray) -> Tree:
    """Describe an `encodedSpace` or a `reconSpace`; both sizes run along x, y and z."""
    return {
        "matrixSize": {axis: round(size) for axis, size in zip("xyz", matrix, strict=True)},
        "fieldOfView_mm": {axis: float(length) for axis, length in zip("xyz", fov_mm, strict=True)},
    }


def counter_limits(
    heads: np.ndarray, centres: Mapping[str, int], promised: Mapping[str, int] | None = None
) -> Tree:
    """Describe the ranges of the readouts' counters, widened to the `promised` number of values."""
    limits = {}
    for name in LIMITED_COUNTERS if len(heads) else ():
        first, last = int(counter(heads, name).min()), int(counter(heads, name).max())
        if not name.startswith("user_") or first < last:
            limits[name.replace("encode_step", "encoding_step")] = {
                "minimum": first,
                "maximum": max(last, (promised or {}).get(name, 0) - 1),
                "center": centres.get(name, 0),
            }
    return limits


def acceleration(across_lines: int, across_partitions: int) -> Tree:
    return {"kspace_encoding_step_1": across_lines, "kspace_encoding_step_2": across_partitions}


def user_parameters(values: Mapping[str, int | float | str | None]) -> Tree:
    """File each value under the tag for its type."""
    return {
        f"userParameter{name}": [
            {"name": key, "value": value} for key, value in values.items() if isinstance(value, kind)
        ]
        for name, kind in (("Long", int), ("Double", float), ("String", str))
    }
