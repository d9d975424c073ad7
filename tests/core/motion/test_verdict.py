import numpy as np
import pytest

from mocostream.core.motion.misfit import Misfit
from mocostream.core.motion.verdict import is_supported, judge


def misfit(relative, noise=1e-4):
    return Misfit(
        np.float64(relative**2 + noise), np.float64(noise), np.float64(1), np.float64(2000), 0.08, 0.1
    )


def verdict(before, after, motion_mm, outliers=(), **more):
    weights = np.where(np.isin(np.arange(12), outliers), 0.1, 1)
    displacement_mm = np.where(weights < 1, 60, motion_mm)
    before, after = misfit(before), misfit(after)
    return judge(before, after, displacement_mm, weights, 1, is_supported(before, after, 12), **more)


@pytest.mark.parametrize(
    ("before", "after", "motion_mm", "more", "level"),
    [
        (0.04, 0.039, 0.6, {}, "still"),
        (0.04, 0.04, 0, {"outliers": [0]}, "still"),
        (0.04, 0.04, 0, {"outliers": [5]}, "corrected"),
        (0.3, 0.04, 5, {}, "corrected"),
        (0.3, 0.09, 5, {}, "corrected"),
        (0.3, 0.11, 5, {}, "doubtful"),
        (0.3, 0.2, 5, {}, "doubtful"),
        (0.3, 0.04, 5, {"outliers": range(5)}, "doubtful"),
        (0.3, 0.04, 30, {"gap": 0.3}, "doubtful"),
        (0.3, 0.04, 5, {"doubt": "The stack ends here."}, "doubtful"),
        (0.3, 0.29, 5, {}, "uncorrected"),
        (0.3, 0.5, 5, {}, "uncorrected"),
    ],
)
def test_each_finding_has_its_verdict(before, after, motion_mm, more, level):
    assert verdict(before, after, motion_mm, **more).level == level


def test_the_headline_leaves_out_rejected_shots():
    assert verdict(0.3, 0.04, 5, outliers=[3]).motion_mm == 5


def test_what_a_search_takes_out_of_pure_noise_is_no_evidence():
    def of_noise(residual):
        return Misfit(np.float64(residual), np.float64(1), np.float64(1.2), np.float64(2000))

    assert not is_supported(of_noise(1), of_noise(1 - 12 * 22 / 2000), 12)
