import numpy as np
import pytest

from mocostream.core.blades.shading import following, polynomials


def test_a_tilt_that_follows_the_pose_is_kept_beside_large_errors_of_high_degree():
    rng = np.random.default_rng(0)
    moves, places = rng.normal(0, 3, (18, 3)), rng.uniform(-0.3, 0.3, (200, 2))
    values, (x, y) = polynomials(places), places.T
    tilt, error = np.linalg.lstsq(values, np.c_[0.02 * x, 20 * ((x + 1j * y) ** 4).real])[0].T
    shading = np.outer(moves[:, 0], tilt) + np.outer(rng.normal(size=18), error)
    assert np.polyfit(x, values @ following(shading, moves, np.ones(18))[1], 1)[0] == pytest.approx(
        0.02, rel=0.1
    )
    assert not following(shading, 0 * moves, np.ones(18))[1:].any()
