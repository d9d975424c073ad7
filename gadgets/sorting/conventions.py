"""These settings tell what a file cannot."""

from typing import Literal

from pydantic import Field, ValidationError, field_validator

from mocostream.core.errors import Refusal
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.mrd.header import HEADER_SETTINGS, SETTING, Header

BladeCounter = Literal[
    "auto",
    "none",
    "segment",
    "repetition",
    "set",
    "phase",
    "contrast",
    "average",
    "slice",
    "kspace_encode_step_1",
    "kspace_encode_step_2",
    "user_0",
    "user_1",
    "user_2",
    "user_3",
    "user_4",
    "user_5",
    "user_6",
    "user_7",
]


class Conventions(Gadget):
    """These are the parameters of `accumulate_shots`."""

    shot: Literal["blade", "state", "continuous", "auto"] = "blade"
    """A shot is a PROPELLER `blade`, a `state` (a value of the `phase` counter), or a `continuous` run.

    Such a run is the next 256 or so readouts. With `auto`, it is a blade, or else the whole image.
    """
    angle_step_deg: float | None = Field(None, ge=-360, le=360)
    """This is the angle from one blade or spoke to the next, for files that hold no angles."""
    angle_sign: int = Field(1, ge=-1, le=1)
    """This is 1 if `angle_step_deg` turns `read_dir` toward `phase_dir`, -1 if it turns away from it."""
    first_angle_deg: float = Field(0, ge=-360, le=360)
    """Blade 0 lies at this angle from `read_dir` toward `phase_dir`. It adds to angles in the file."""
    blade_counter: BladeCounter = "auto"
    """This counter numbers the blades.

    With `none`, all counters keep their meaning, and the angle steps whenever the lines start over.
    """
    trajectory_scale: float | None = Field(None, ge=1e-9, le=1e9)
    """One unit of the stored trajectory is this many cycles per metre; by default the header tells."""
    readout_oversampling: float | None = Field(None, ge=1, le=8)
    """A readout's field of view is this many times that of `reconSpace`; by default the header tells."""
    line_step: int | None = Field(None, ge=1, le=16)
    """This is the acceleration, for files in which no trajectory, header or line counter shows it."""
    fourier_sign: int | None = Field(None, ge=-1, le=1)
    """This is the sign in a sample's exp(+-2 pi i k.x): by default the header's, or else -1.

    The wrong one turns the image by 180 degrees.
    """
    shift_applied: bool = True
    """If true, the scanner has already centred an off-centre field of view on `position`."""
    wait_for_end: bool = False
    """Finish no image before the scan ends. It spares a first image where the limits promise too little."""

    @field_validator("angle_sign", "fourier_sign")
    @classmethod
    def _is_a_sign(cls, value: int | None) -> int | None:
        if value == 0:
            raise ValueError("a sign is 1 or -1")
        return value

    def completed_from(self, header: Header) -> "Conventions":
        """Take what the user has not set from the header's user parameters `mocostream.SETTING`."""
        stated: dict[str, object] = {
            name: value
            for name in HEADER_SETTINGS
            if getattr(self, name) in (None, "auto") and (value := header.user_parameter(SETTING + name))
        }
        try:
            return self.model_validate(self.model_dump() | stated)
        except ValidationError as error:
            fault = error.errors()[0]
            raise Refusal(f"the header's mocostream.{fault['loc'][0]} is unusable: {fault['msg']}") from error
