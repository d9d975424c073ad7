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
    """What forms a shot: a PROPELLER blade; a value of the `phase` counter; with `continuous`, the next
    256 or so readouts in order of time; or, with `auto`, a blade if the data are blades and else the whole
    image."""
    angle_step_deg: float | None = Field(None, ge=-360, le=360)
    """This is the angle from one blade or spoke to the next, for files that hold no angles."""
    angle_sign: int = Field(1, ge=-1, le=1)
    """This is 1 if `angle_step_deg` turns `read_dir` toward `phase_dir`, -1 if it turns away from it."""
    first_angle_deg: float = Field(0, ge=-360, le=360)
    """This is the angle of blade 0 from `read_dir` toward `phase_dir`; it is added to angles in
    the file too.
    """
    blade_counter: BladeCounter = "auto"
    """This is the counter that numbers the blades. With `none`, every counter of an image keeps its meaning,
    and
    `angle_step_deg` advances whenever the lines start over."""
    trajectory_scale: float | None = Field(None, ge=1e-9, le=1e9)
    """This many cycles per metre make one unit of the stored trajectory; by default it follows from
    the header.
    """
    readout_oversampling: float | None = Field(None, ge=1, le=8)
    """The field of view of a readout over that of `reconSpace`; by default it follows from the header."""
    line_step: int | None = Field(None, ge=1, le=16)
    """The acceleration, for files without a trajectory whose header and line counter hide skipped lines."""
    fourier_sign: int | None = Field(None, ge=-1, le=1)
    """The sign in a sample's exp(+-2 pi i k.x): by default the header's, or else -1. The wrong one turns the
    image by 180 degrees."""
    shift_applied: bool = True
    """This says whether the scanner has already moved the centre of an off-centre field of view to
    `position`.
    """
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
