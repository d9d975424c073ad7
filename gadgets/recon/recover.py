"""Recovery of an image from shots and their rigid motion."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from mocostream.core.arrays import Array, energy, namespace, ratio, root_sum_of_squares
from mocostream.core.errors import Refusal
from mocostream.core.fourier import to_image, to_kspace
from mocostream.core.motion.misfit import least_misfit
from mocostream.core.operators.problem import Problem
from mocostream.core.operators.sampling import Operator
from mocostream.core.solvers.admm import AdmmState, admm
from mocostream.core.solvers.proximal import shrink_total_variation, shrink_toward_positive, shrink_wavelets
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import EndOfImage, Message, Motion, Shot
from mocostream.gadgets.recon._delivery import deliver
from mocostream.gadgets.stack import Stack

NOISE_FLOOR = 0.004
"""Of the image's peak. However clean the data, the prior stays strong enough to fill gaps in k-space."""
THRESHOLD_PER_NOISE = {"wavelet": 0.4, "total_variation": 0.15}


class Recover(Gadget):
    """Recover the image by ADMM with conjugate gradients, undoing the rigid motion found before.

    The uncorrected image always goes out as a second series. It also takes the place of the corrected
    one if correction does not explain the data better.
    """

    gives = ("images",)
    precedes: ClassVar[tuple[str, ...]] = ("fields", "images")

    prior: Literal["wavelet", "total_variation"] = "wavelet"
    """Sparse bior4.4 wavelets, or sparse gradients."""
    strength: Annotated[float, Field(ge=0, le=100)] = 1.0
    """Of the prior, as a multiple of what suits the scan's noise."""
    iterations: Annotated[int, Field(ge=0, le=200)] = 8
    """ADMM iterations; 0 gives plain density-weighted gridding."""
    cg_steps: Annotated[int, Field(ge=1, le=30)] = 2
    """Conjugate-gradient steps in each iteration."""
    penalty: Annotated[float, Field(ge=1e-3, le=10)] = 0.1
    """ADMM's penalty, relative to fully sampled data. A smaller one fills gaps faster but less steadily."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        shots: list[Shot] = []
        motion, head_start = None, None
        for message in stream:
            if isinstance(message, EndOfImage) and shots:
                corrected = partial(self.corrected, shots, head_start=head_start)
                yield from deliver(shots, motion, corrected, partial(self.uncorrected, shots, motion))
            yield message
            if isinstance(message, Shot):
                shots.append(message)
            elif isinstance(message, Motion):
                motion = message
                if motion.settled and len(motion.poses) == len(shots) != shots[-1].expected:
                    head_start = self.head_start(shots, motion)

    def head_start(self, shots: Sequence[Shot], motion: Motion) -> tuple[int, AdmmState] | None:
        """Half of the iterations, ahead of the last shot, and the reference that they hold for."""
        stack = Stack.of(shots).levelled(motion).at_rest(motion)
        return motion.reference, self.solve(shots[0], stack, self.iterations // 2)

    def corrected(
        self, shots: Sequence[Shot], motion: Motion, head_start: tuple[int, AdmmState] | None = None
    ) -> tuple[Array, float, float]:
        """The image, and the misfits without and with correction."""
        first, moved = shots[0], Stack.of(shots).levelled(motion)
        still = moved.at_rest(motion)
        start = (
            head_start[1] if head_start and head_start[0] == motion.reference and self.iterations else None
        )
        state = self.solve(first, still, self.iterations - (start.iterations if start else 0), start)
        before, after = (
            least_misfit(first.view.grid, each.k, each.data, each.trust, each.noise, first.maps)
            for each in (moved, still)
        )
        return self.finish(first, moved, state.image), before, after

    def uncorrected(self, shots: Sequence[Shot], motion: Motion | None, final: bool) -> Array:
        stack = Stack.of(shots).levelled(motion)
        iterations = self.iterations if final else (self.iterations + 3) // 4
        return self.finish(shots[0], stack, self.solve(shots[0], stack, iterations).image)

    def run_admm(
        self,
        normal: Operator,
        rhs: Array,
        noise: float,
        phase_removed: bool,
        iterations: int,
        start: AdmmState | None = None,
    ) -> AdmmState:
        """Solve with this gadget's settings; `noise` is that of a pixel of `rhs`."""
        if not iterations:
            return AdmmState(rhs, 0 * rhs)
        prior = shrink_wavelets if self.prior == "wavelet" else shrink_total_variation

        def shrink(image: Array, threshold: float, iteration: int) -> Array:
            image = prior(image, threshold, iteration)
            return shrink_toward_positive(image, threshold) if phase_removed else image

        noise = max(noise, NOISE_FLOOR * float(namespace(rhs).abs(rhs).max()))
        threshold = self.strength * THRESHOLD_PER_NOISE[self.prior] * noise
        return admm(normal, rhs, shrink, threshold, self.penalty, iterations, self.cg_steps, start)

    def solve(self, first: Shot, stack: Stack, iterations: int, start: AdmmState | None = None) -> AdmmState:
        if first.maps is None and len(stack.data) > 1:
            raise Refusal(
                "recover needs one channel or coil maps; put combine_coils or estimate_maps before it"
            )
        maps = None if first.maps is None else ratio(first.maps, root_sum_of_squares(first.maps))
        problem = Problem(first.view.grid, stack.k, stack.data, stack.trust, maps)
        phase_removed = first.blade is not None and maps is None
        noise = stack.noise * problem.noise_gain
        return self.run_admm(problem.normal, problem.rhs, noise, phase_removed, iterations, start)

    def finish(self, first: Shot, stack: Stack, image: Array) -> Array:
        """Drop the detail that the prior made up beyond the farthest sample, and restore the shading."""
        xp, axes = namespace(image), tuple(range(image.ndim))
        reach = (energy(stack.k, -1) * (stack.trust > 0)).max() * 1.0001
        image = to_image(to_kspace(image, axes) * (energy(first.view.grid.frequencies(xp), 0) <= reach), axes)
        return image if first.maps is None else ratio(image, root_sum_of_squares(first.maps))
