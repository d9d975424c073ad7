import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mocostream.core.motion.dense.readout_pattern import readout_directions, readout_pattern


@settings(max_examples=20, derandomize=True)
@given(st.integers(0, 2**16), st.sampled_from([0, 1.4, -1.4]))
def test_the_pattern_is_told_from_breathing_that_resembles_it(seed, shift_mm):
    rng, directions = np.random.default_rng(seed), readout_directions(np.arange(14) * np.pi / 14)
    depths = rng.standard_normal((14, 2)) + directions
    breathing = np.tensordot(depths, 3 * rng.standard_normal((2, 2, 8, 8)), 1)
    fat = shift_mm * (rng.random((8, 8)) < 0.4)
    fields = breathing + np.multiply.outer(directions, fat) + 0.02 * rng.standard_normal(breathing.shape)
    np.testing.assert_allclose(
        readout_pattern(fields, np.ones((8, 8)), directions, np.ones(14)), fat, atol=0.15
    )
