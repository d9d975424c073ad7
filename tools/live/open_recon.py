"""The parameters that Siemens' Open Recon shows at the console. Their ids hold only letters and digits."""

from collections.abc import Mapping
from typing import NamedTuple


class Parameter(NamedTuple):
    setting: str
    label: str
    information: str


PARAMETERS = {
    "strength": Parameter("recover.strength", "Regularisation", "A multiple of what suits the scan's noise."),
    "anglestep": Parameter(
        "accumulate_shots.angle_step_deg", "Angle step", "Degrees from blade to blade, if the data hold none."
    ),
    "anglesign": Parameter("accumulate_shots.angle_sign", "Angle sign", "1 turns read toward phase; or -1."),
    "bladecounter": Parameter(
        "accumulate_shots.blade_counter", "Blade counter", "The counter that numbers the blades."
    ),
}
"""All are texts at the console, because its numbers have one decimal and cannot be left empty."""


def dotted(values: Mapping[str, str]) -> dict[str, str]:
    """Give the console's parameters the names of their settings, and drop those that were left empty."""
    return {
        PARAMETERS[name].setting if name in PARAMETERS else name: value
        for name, value in values.items()
        if name not in PARAMETERS or value.strip()
    }
