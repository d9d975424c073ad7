"""Judging a correction: whether to deliver it, and what to tell the operator."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mocostream.core.motion.misfit import Misfit
from mocostream.core.motion.weights import OUTLIER_WEIGHT

STILL_PX = 0.25
"""Motion below this does not show."""
DOUBTFUL_OUTLIER_SHARE = 1 / 3
LARGE_GAP = 0.1
"""Wedges of more than this share of k-space add an error that is plain to see."""
CHANCE_FACTOR = 4
"""A pose takes three squares out of the noise, on average. This many times that is beyond chance."""
SEARCH_FACTOR = 15
"""In pure noise, the best of 50,000 poses takes 2 ln 50,000 = 22 squares. This is twice that, over three."""
CLEAR_SIGNAL = 20
"""A signal of this many times the noise's energy has only one place where a search can end."""
MERE_NOISE = 1.2
"""Up to this multiple of the noise there is nothing to explain, and a round object turns at random."""


@dataclass(frozen=True)
class Verdict:
    """This tells whoever decides on a rescan how much motion there was, and how much remains."""

    level: Literal["still", "corrected", "doubtful", "uncorrected"]
    text: str
    motion_mm: float
    """This is the largest displacement of tissue, averaged over a shot."""
    misfit_before: float
    """Without correction, the shots disagree by this much beyond their noise, relative to the signal."""
    misfit_after: float


FAILED = Verdict("uncorrected", "Motion could not be estimated, so the image is uncorrected.", 0, 0, 0)


def is_supported(before: Misfit, after: Misfit, shots: int, is_far: bool = False) -> bool:
    """Tell whether motion lowers the misfit by more than chance, and the model's own errors, would.

    Motion that `is_far` from none has come from a search, which finds more in noise than a local fit does.
    """
    is_weak = after.signal < CLEAR_SIGNAL * after.noise or before.residual < MERE_NOISE * before.noise
    if is_far and is_weak:  # Blades that a search has piled on each other can fit a third of the noise.
        return bool(before.residual > 2 * after.residual)
    factor = SEARCH_FACTOR if is_far or is_weak else CHANCE_FACTOR
    chance = factor * 3 * shots / max(float(after.degrees_of_freedom), 1) * after.residual
    absorbed = after.error_share * (after.residual - after.noise)
    return bool(before.residual - after.residual > max(chance, absorbed))


def judge(
    before: Misfit,
    after: Misfit,
    displacement_mm: np.ndarray,
    weights: np.ndarray,
    pixel_mm: float,
    supported: bool,
    gap: float = 0,
    doubt: str = "",
) -> Verdict:
    """Give the verdict. `displacement_mm` and `weights` are (shot,); `gap` and `doubt` are the model's."""
    inliers = weights >= OUTLIER_WEIGHT
    outliers = int((~inliers).sum())
    left_out = f" {outliers} of {len(weights)} shots disagree and count for less." * (outliers > 0)
    motion_mm = float(displacement_mm[inliers].max(initial=0)) * supported
    after = after if supported else before
    found = motion_mm, before.relative, after.relative
    if supported and gap > LARGE_GAP:
        doubt = f"The motion left {gap:.0%} of k-space unmeasured, so some edges are blurred. {doubt}".strip()
    if motion_mm < STILL_PX * pixel_mm and after.agree and not doubt:
        if inliers[1:].all():
            first = " The first shot has another contrast, as without a dummy repetition." * outliers
            return Verdict("still", f"No motion worth correcting was found.{first}", *found)
        if outliers <= DOUBTFUL_OUTLIER_SHARE * len(weights):
            return Verdict("corrected", f"No motion in the plane was found.{left_out}", *found)
    if not supported:
        text = "Correction did not explain the data better than none, so the image is uncorrected."
        return Verdict("uncorrected", text, *found)
    tolerated = min(max(before.relative / 2, after.usual), after.large)
    if not (after.agree or after.relative < tolerated) or outliers > DOUBTFUL_OUTLIER_SHARE * len(weights):
        text = f"Motion remains: after correction the shots still disagree by {after.relative:.0%}.{left_out}"
        return Verdict("doubtful", f"{text} Consider a rescan. {doubt}".strip(), *found)
    if after.inner > 1:
        doubt = f"The shots still differ inside the object, as if it had left the slice. {doubt}".strip()
    text = f"Motion of up to {motion_mm:.1f} mm was corrected.{left_out} {doubt}".strip()
    return Verdict("doubtful" if doubt else "corrected", text, *found)
