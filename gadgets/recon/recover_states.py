"""Recovery of a gated scan."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from mocostream.core.arrays import Array
from mocostream.core.coils.lines import parts_of
from mocostream.core.motion.gating.gating import Gating
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.motion.models import MotionModel
from mocostream.core.samples import Samples
from mocostream.core.shots import Timing
from mocostream.core.solvers.recovery import Solver
from mocostream.core.solvers.wiener import WienerSolver
from mocostream.gadgets.messages import EndOfImage, Image, Message, Motion, Notice, Series, Shot
from mocostream.gadgets.recon.recover import Recover

STILL_MISFIT = 0.07
"""Simulated scans leave about 0.03 if they are still, and 0.1 or more with usual breathing."""


class RecoverStates(Recover):
    """Recover one image at end-expiration from all the lines of a gated scan, through its states' fields.

    If the heartbeat is gated, the image shows end-diastole, and a cine follows as series 3. The uncorrected
    image goes out as a second series, and takes the place of the corrected one if that is no better.
    """

    needs = ("shots", "gating", "maps")
    precedes = ("images",)

    prior: Literal["wavelet", "total_variation"] = "total_variation"
    """The image is expected to have sparse bior4.4 wavelets, or sparse gradients."""
    penalty: Annotated[float, Field(ge=1e-3, le=10)] = 0.3
    """ADMM's rho is relative to fully sampled data. A smaller one fills gaps faster but less steadily."""
    iterations: Annotated[int, Field(ge=0, le=200)] = 2
    """ADMM takes this many iterations; 0 gives plain density-weighted gridding."""
    volume_iterations: Annotated[int, Field(ge=0, le=200)] = 1
    """A volume, whose k-space has wider gaps, takes this many more."""
    cg_steps: Annotated[int, Field(ge=1, le=30)] = 1
    """Each iteration takes this many conjugate-gradient steps."""
    wiener: bool = True
    """A local Wiener filter takes the noise, and gives back the texture that the prior has taken."""
    every_state: bool = False
    """Also send the image as it lay in each state of breathing, as series 3, with the state as its phase."""
    phases: Annotated[int, Field(ge=0, le=100)] = 20
    """The cine of a gated heartbeat has this many phases."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        gating = None
        for message in super().__call__(_by_state(stream)):
            if isinstance(message, Motion) and isinstance(message.model, GatedMotion):
                gating = message.model.gating
            elif isinstance(message, Image) and message.series is Series.CORRECTED and gating:
                yield from _with_gating(message, gating)
            else:
                yield message

    def solver(self, iterations: int) -> Solver:
        solver = super().solver(iterations)
        return WienerSolver(**vars(solver)) if self.wiener else solver

    def corrected(
        self, model: MotionModel, samples: Samples, motion: Motion
    ) -> tuple[Array, Sequence[Array]]:
        assert isinstance(model, GatedMotion)
        wanted = model.gating.centres[: None if self.every_state else 0]
        if model.gating.cardiac_phase is not None:
            wanted = model.gating.heartbeat(self.phases)
        more = self.volume_iterations if self.iterations and len(samples.grid.shape) == 3 else 0
        return model.images(samples, self.solver(self.iterations + more), wanted)

    def _samples(self, shots: Sequence[Shot], motion: Motion) -> Samples:
        if not (isinstance(motion.model, GatedMotion) and (lines := motion.model.sorted_lines)):
            return super()._samples(shots, motion)
        first, arrays = shots[0], (lines.k[None], lines.data[:, None], lines.mask[None])
        return Samples(lines.grid, first.kind, *arrays, np.float64(first.noise), first.maps, ())


def _by_state(stream: Iterator[Message]) -> Iterator[Message]:
    """Replace the shots by one for each state. If gating has failed, they stay as they are."""
    held: list[Shot] = []
    motion = None
    for message in stream:
        if isinstance(message, Shot):
            held.append(message)
        elif isinstance(message, Motion):
            motion = message
        else:
            if isinstance(message, EndOfImage) and held:
                if motion and isinstance(motion.model, GatedMotion):
                    held, motion = _sorted(held, replace(motion.model, view=held[0].view.grid))
                yield from held
                yield from [motion] if motion else []
            yield message


def _sorted(shots: list[Shot], model: GatedMotion) -> tuple[list[Shot], Motion]:
    first, lines = shots[0], model.lines(parts_of(shots), model.view)
    seconds = model.gating.seconds[model.gating.frames[lines.origins]]
    states = [
        replace(
            first,
            index=index,
            data=lines.data[:, own],
            k=lines.k[own],
            measured=lines.mask[own],
            timing=Timing(seconds[own], lines.origins[own]),
        )
        for index, own in enumerate(lines.states)
    ]
    return states, replace(Motion.none(first.key, len(states)), model=replace(model, sorted_lines=lines))


def _with_gating(image: Image, gating: Gating) -> Iterator[Message]:
    """Add the signals to an image, and to its verdict what only gating knows."""
    verdict = image.verdict
    assert verdict
    is_plain, fault = image.attributes["MotionCorrected"] == "false", gating.fault
    if not fault and verdict.misfit_after > STILL_MISFIT:
        if gating.changes:
            fault = "The scan changes, as with a bolus or a cough, but shows fewer than two breaths."
        elif gating.breathing is not None:
            fault = "The scan shows breathing, but no motion was found that explains it."
    if fault and is_plain:
        yield Notice(fault, image.key)
        verdict = replace(verdict, level="uncorrected", text=f"{fault} The image is uncorrected.")
    elif gating.outlier_share >= 0.005:
        text = f"{verdict.text} {gating.outlier_share:.0%} of the scan disagrees and counts for less."
        verdict = replace(verdict, text=text)
    yield replace(image, gating=gating, verdict=verdict)
