"""Registration with LAPNet."""

from pathlib import Path

from mocostream.gadgets.motion._registration import Registration
from mocostream.models.registration import Method


class Lapnet(Registration):
    """Give each shot a dense field as it arrives, by LAPNet on tapered patches of k-space.

    It serves blades, and motion states of any trajectory in 2D and 3D. Rigid poses found before are
    undone first, and are part of the fields.
    """

    weights: Path | None = None
    """This file from `mocostream train lapnet` takes the place of the shipped weights."""

    def method(self) -> tuple[Method, Path | None]:
        return "lapnet", self.weights
