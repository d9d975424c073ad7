"""Registration with LAPNet."""

from pathlib import Path
from typing import Literal

from mocostream.gadgets.motion._registration import Registration
from mocostream.models.registration import Method


class Lapnet(Registration):
    """Give each shot a dense field while the scan runs, by our variant of LAPNet on tapered k-space patches.

    It serves blades, and motion states of any trajectory in 2D and 3D. Rigid poses found before are
    undone first, and are part of the fields. Blades are registered eight at a time, and the last two on
    arrival; until then, each has the field of its pose.
    """

    architecture: Literal["variant", "published"] = "variant"
    """Our variant weighs frequencies. The published network needs PyTorch, and is slower and less exact."""
    weights: Path | None = None
    """This file from `mocostream train` takes the place of the shipped weights, with its own architecture."""

    def method(self) -> tuple[Method, Path | None]:
        is_published = self.architecture == "published" and self.weights is None
        return "lapnet-cnn" if is_published else "lapnet", self.weights
