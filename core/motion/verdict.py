"""Judging a correction: whether to deliver it, and what to tell the operator."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mocostream.core.motion.misfit import Misfit
from mocostream.core.motion.weights import OUTLIER_WEIGHT

STILL_PX = 0.25
"""Motion below this does not show."""
USUAL_MISFIT = 0.15
"""Coils, blade phase and unfolding can leave this much in a still scan."""
LARGE_MISFIT = 0.25
"""Between the two, a correction is doubtful unless it has at least halved the misfit."""
DOUBTFUL_OUTLIER_SHARE = 1 / 3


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


def is_supported(before: Misfit, after: Misfit) -> bool:
    """Tell whether the data support a correction."""
    return bool(after.residual - after.noise < before.residual - before.noise)


def judge(
    before: Misfit,
    after: Misfit,
    displacement_mm: np.ndarray,
    weights: np.ndarray,
    pixel_mm: float,
    doubt: str = "",
) -> Verdict:
    """`displacement_mm` and `weights` are (shot,). `doubt` is any reason that the model itself has for it."""
    outliers = int((weights < OUTLIER_WEIGHT).sum())
    left_out = f" {outliers} of {len(weights)} shots disagree and count for less." * (outliers > 0)
    supported = is_supported(before, after)
    motion_mm = float(displacement_mm.max()) * supported
    found = motion_mm, before.relative, after.relative
    if motion_mm < STILL_PX * pixel_mm and before.relative < USUAL_MISFIT and not outliers:
        return Verdict("still", "No motion worth correcting was found.", *found)
    if not supported:
        text = "Correction did not explain the data better than none, so the image is uncorrected."
        return Verdict("uncorrected", text, *found)
    tolerated = min(max(before.relative / 2, USUAL_MISFIT), LARGE_MISFIT)
    if after.relative > tolerated or outliers > DOUBTFUL_OUTLIER_SHARE * len(weights):
        text = f"Motion remains: after correction the shots still disagree by {after.relative:.0%}.{left_out}"
        return Verdict("doubtful", f"{text} Consider a rescan. {doubt}".strip(), *found)
    text = f"Motion of up to {motion_mm:.1f} mm was corrected.{left_out} {doubt}".strip()
    return Verdict("doubtful" if doubt else "corrected", text, *found)
