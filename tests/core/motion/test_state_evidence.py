"""Whether fields count where motion states also differ in ways that no field explains."""

import numpy as np
import pytest
from scipy import ndimage

from mocostream.core.grid import Grid
from mocostream.core.motion.dense.model import Fields
from mocostream.core.motion.verdict import is_supported
from mocostream.core.operators.sampling import sampling
from mocostream.core.samples import Samples
from mocostream.core.shots import ShotKind

GRID = Grid((48, 48), (240, 240))


@pytest.mark.parametrize(("step_mm", "counts"), [(2, False), (3.4, True)])
def test_fields_count_once_they_explain_a_fair_part_beside_flowing_blood(step_mm, counts):
    rng, (x, y) = np.random.default_rng(0), GRID.positions()
    texture = np.tanh(9 * ndimage.gaussian_filter(rng.normal(size=x.shape), 2))
    body, blood = (np.hypot(x, y) < 90) * (1 + 0.6 * texture), np.exp(-((np.hypot(x - 20, y) / 22) ** 4))
    flows = 0, np.cos(x / 6), np.cos(y / 6)
    angles, radii = np.arange(120).reshape(3, 40, 1) * 1.9416, np.arange(-48, 48) / 480
    k = np.stack([np.cos(angles) * radii, np.sin(angles) * radii], -1).astype(np.float32)
    shifts = np.arange(3) * step_mm
    data = np.stack(
        [sampling(GRID, own).forward(body + 3j * blood * flow) for own, flow in zip(k, flows, strict=True)]
    )
    data = (data * np.exp(2j * np.pi * k[..., 0] * shifts[:, None, None])).astype(np.complex64)
    mask, maps = np.ones(data.shape, np.float32), np.ones((1, 48, 48), np.complex64)
    samples = Samples(GRID, ShotKind.SPOKES, k, data[None], mask, np.float64(1), maps, ())
    fields = [np.stack([0 * x + shift, 0 * y], dtype=np.float32) for shift in shifts]
    before, after = Fields(fields, GRID).misfits(samples)
    assert 0.82 < after.relative / before.relative < 1  # Poses that gain so little are declined.
    assert is_supported(before, after, 3) == counts
