"""Registration with Local All-Pass filters."""

from pathlib import Path
from typing import Literal

from mocostream.gadgets.motion._registration import Registration
from mocostream.models.registration import Method


class Lap(Registration):
    """Give each shot a dense field as `lapnet` does, by Local All-Pass registration. It needs no training."""

    domain: Literal["kspace", "image"] = "kspace"
    """Tapered k-space allows for undersampling; image space suits fully sampled states."""

    def method(self) -> tuple[Method, Path | None]:
        return "lap-kspace" if self.domain == "kspace" else "lap", None
