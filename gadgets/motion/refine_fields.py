"""Refinement of dense fields against the k-space samples."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.core.motion.dense.fitting import FieldFit
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.dense_motion import STRAY_WEIGHT, checked, fields_of
from mocostream.gadgets.messages import EndOfImage, Message, Motion, Shot
from mocostream.gadgets.stack import no_motion, reference_shot


class RefineFields(Gadget):
    """Fit one smooth field a shot to the k-space samples, together with an image.

    It starts from the fields or poses found before, or from no motion. The fields share the few patterns
    that the shots bear out, and do not fold. Where no field explains a blade, that place counts for less.
    Refinement advances whenever the number of blades has doubled, so its total work is linear in them,
    and is nearly finished before the last one arrives.
    """

    gives = ("fields",)
    estimates_motion = True

    effort: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    """A multiple of the usual number of iterations."""
    stiffness: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """Of the fields, as a multiple of what suits the scan's noise and misfit."""
    reference: Annotated[int | None, Field(ge=0, le=limits.SHOTS)] = None
    """The shot whose geometry the image takes; by default the first that is not an outlier."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        shots: list[Shot] = []
        fit, guess, settled = None, None, 0
        for message in stream:
            if isinstance(message, Shot):
                shots.append(checked(message, "refine_fields"))
                fit = (
                    FieldFit(message, message.view.grid, self.effort, self.stiffness) if fit is None else fit
                )
            elif isinstance(message, Motion):
                guess, count = message, len(message.poses)
                if fit is not None and len(fit) < count == len(shots) != shots[-1].expected and count >= 4:
                    if count + 1 == shots[-1].expected:
                        _grow(fit, shots, guess).refine(fit.pyramid.stages[:-1])
                        settled = count
                    elif count.bit_count() == 1:
                        message = self._motion(_grow(fit, shots, guess).refine(fit.pyramid.stages[:1]), shots)
            elif isinstance(message, EndOfImage) and fit is not None:
                guess = guess or no_motion(shots)
                if len(guess.poses) == len(shots):
                    yield self._motion(self._finish(_grow(fit, shots, guess), settled), shots)
            yield message

    def _finish(self, fit: FieldFit, settled: int) -> FieldFit:
        if (self.reference or 0) >= len(fit):
            raise Refusal(f"refine_fields.reference is {self.reference}, but there are {len(fit)} shots")
        stages = fit.pyramid.stages
        if settled and len(fit) == settled + 1:
            fit.place_last(stages[:-2])
            return fit.refine(stages[-1:])
        return fit.refine(stages)

    def _motion(self, fit: FieldFit, shots: list[Shot]) -> Motion:
        reference = reference_shot(fit.weights, STRAY_WEIGHT, self.reference)
        fields = fit.fields_mm(reference)
        return Motion(
            key=shots[0].key,
            poses=fit.rigid_parts(fields),
            weights=fit.weights,
            reference=reference,
            gains=None if fit.gains is None else np.broadcast_to(fit.gains, (len(fit), len(fit.gains))),
            fields=fields,
        )


def _grow(fit: FieldFit, shots: list[Shot], guess: Motion) -> FieldFit:
    if (known := len(fit)) < len(shots):
        fit.add(shots[known:], fields_of(guess, known, fit.guess_grid, shots[0].data))
    return fit
