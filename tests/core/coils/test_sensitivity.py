import numpy as np
import pytest

from mocostream.core.arrays import to_host
from mocostream.core.coils.nlinv import SmoothMaps, sensitivities
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from support.dialects import gaussian


@pytest.mark.parametrize(("shape", "waves"), [((9, 12), (4, 5)), ((3, 8, 7), (3, 4, 5))])
def test_smooth_maps_have_an_exact_adjoint(xp, shape, waves):
    rng = np.random.default_rng(0)
    coefficients, maps = (xp.asarray(gaussian(rng, 2, *size).astype(np.complex64)) for size in (waves, shape))
    smooth = SmoothMaps(shape, waves, maps)
    one, other = xp.vdot(maps, smooth.forward(coefficients)), xp.vdot(smooth.adjoint(maps), coefficients)
    assert to_host(one) == pytest.approx(to_host(other), rel=1e-4)


def test_samples_far_from_the_centre_are_refused():
    with pytest.raises(Refusal, match="centre of k-space"):
        sensitivities(
            Grid((128, 128), (128, 128)),
            [(np.full((1, 5, 2), 0.4, "f4"), np.ones((2, 1, 5), "c8"), np.ones((1, 5)))],
            32,
        )
