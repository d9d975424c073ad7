"""Recovery of an image from shots and their motion."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from mocostream.core.arrays import Array
from mocostream.core.errors import Refusal
from mocostream.core.motion.models import MotionModel, RigidMotion
from mocostream.core.motion.rigid.restoration import is_far, without_physics
from mocostream.core.motion.verdict import FAILED, is_supported, judge
from mocostream.core.samples import Samples
from mocostream.core.solvers.recovery import Solver
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import EndOfImage, Image, Message, Motion, Notice, Series, Shot
from mocostream.gadgets.recon._delivery import output_motion, output_pixels, output_samples


class Recover(Gadget):
    """Recover the image by ADMM with conjugate gradients, through the motion found before.

    The uncorrected image always goes out as a second series. It also takes the place of the corrected
    one if correction does not explain the data better.
    """

    gives = ("images",)
    precedes: ClassVar[tuple[str, ...]] = ("fields", "images")

    prior: Literal["wavelet", "total_variation"] = "wavelet"
    """The image is expected to have sparse bior4.4 wavelets, or sparse gradients."""
    strength: Annotated[float, Field(ge=0, le=100)] = 1.0
    """The regularisation is this multiple of what suits the scan's noise."""
    iterations: Annotated[int, Field(ge=0, le=200)] = 8
    """ADMM takes this many iterations; 0 gives plain density-weighted gridding."""
    cg_steps: Annotated[int | None, Field(ge=1, le=30)] = None
    """Each iteration takes this many conjugate-gradient steps: 2, or 1 for noisy blades without gaps."""
    penalty: Annotated[float, Field(ge=1e-3, le=10)] = 0.1
    """ADMM's rho is relative to fully sampled data. A smaller one fills gaps faster but less steadily."""
    complex: bool = False
    """Keep the image's phase. Combined blades lack its smooth part, but keep signs and abrupt changes."""
    kspace: bool = False
    """Let the image carry its samples with their rigid motion undone, as `--kspace` needs."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        shots: list[Shot] = []
        motion: Motion | None = None
        for message in stream:
            if isinstance(message, EndOfImage) and shots:
                yield from self._images(shots, motion)
            yield message
            if isinstance(message, Shot):
                shots.append(message)
            elif isinstance(message, Motion):
                motion = message

    def solver(self, iterations: int) -> Solver:
        return Solver(self.prior, self.strength, iterations, self.cg_steps, self.penalty)

    def model(self, motion: Motion, shots: Sequence[Shot]) -> MotionModel:
        return motion.model or RigidMotion(motion.poses)

    def corrected(
        self, model: MotionModel, samples: Samples, motion: Motion
    ) -> tuple[Array, Sequence[Array]]:
        """Give the finished image, and either no further images or one for each shot."""
        return model.finish(samples, model.solve(samples, self.solver(self.iterations)).image), ()

    def _samples(self, shots: Sequence[Shot], motion: Motion) -> Samples:
        if shots[0].maps is None and len(shots[0].data) > 1:
            raise Refusal(
                "recovery needs one channel or coil maps; put combine_coils or estimate_maps before it"
            )
        return motion.samples(shots)

    def _images(self, shots: Sequence[Shot], motion: Motion | None) -> Iterator[Message]:
        """Give both series, the corrected one first. No `motion` means that the chain estimates none."""
        key, view, none = shots[0].key, shots[0].view, Motion.none(shots[0].key, len(shots))
        has_estimate = motion is not None and motion.covers(shots)
        estimate = motion if motion and has_estimate else none
        model = self.model(estimate, shots) if has_estimate else RigidMotion(none.poses)
        samples = self._samples(shots, estimate)
        misfits = model.misfits(samples) if has_estimate else None
        is_corrected = bool(
            misfits
            and (model.established or is_supported(*misfits, len(shots), is_far(estimate.poses, samples)))
        )

        used = estimate if is_corrected else estimate.undone()
        samples = samples if used.residue is estimate.residue else used.samples(shots)
        if self.iterations and used.residue is None and not (is_corrected and (model.deforms or used.model)):
            samples = without_physics(samples, used.poses, used.reference)
        if is_corrected:
            image, states = self.corrected(model, samples, used)
        else:
            image, states = _uncorrected(samples, self.solver(self.iterations)), ()
        verdict = FAILED if motion else None
        if misfits:
            displacement_mm, pixel_mm = model.displacement_mm(image, view.grid), min(view.grid.spacing_mm)
            gap = model.gap(samples, estimate.weights)
            verdict = judge(
                *misfits, displacement_mm, estimate.weights, pixel_mm, is_corrected, gap, model.doubt()
            )
            if verdict.level in ("uncorrected", "doubtful"):
                yield Notice(verdict.text, key)

        model, pixels = model if is_corrected else model.still(), output_pixels(image, view, self.complex)
        yield Image(
            key=key,
            view=view,
            series=Series.CORRECTED,
            pixels=pixels,
            kspace=output_samples(model.at_rest(samples)) if self.kspace else None,
            motion=output_motion(used, model, shots),
            verdict=verdict,
            attributes={"MotionCorrected": str(is_corrected).lower(), "ReferenceShot": str(used.reference)},
        )
        if is_corrected:
            if not model.deforms or estimate.residue is not None:  # Else the samples are still as measured.
                samples = estimate.undone().samples(shots)
            brief = replace(self.solver((self.iterations + 3) // 4), cg_steps=self.cg_steps or 1)
            plain = _uncorrected(samples, brief)
            pixels = output_pixels(plain, view, self.complex)
        attributes = {"MotionCorrected": "false"}
        yield Image(key=key, view=view, series=Series.UNCORRECTED, pixels=pixels, attributes=attributes)
        for phase, state in enumerate(states):
            pixels = output_pixels(state, view, self.complex)
            yield Image(key=key._replace(phase=phase), view=view, series=Series.STATES, pixels=pixels)


def _uncorrected(samples: Samples, solver: Solver) -> Array:
    still = RigidMotion(np.zeros((len(samples.k), 3)))
    return still.finish(samples, still.solve(samples, solver).image)
