import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

from mocostream.core import metrics


@pytest.fixture
def images():
    rng = np.random.default_rng(0)
    truth = rng.random((24, 31)) + 0.1
    return truth + 0.2 * rng.standard_normal(truth.shape), truth


def test_ssim_agrees_with_scikit_image(images, xp):
    expected = structural_similarity(*images, data_range=images[1].max(), use_sample_covariance=False)
    assert metrics.ssim(*map(xp.asarray, images)) == pytest.approx(expected)


def test_uiqi_of_one_window_is_correlation_times_luminance_times_contrast(images):
    a, b = (image[:7, :7] for image in images)
    luminance = 2 * a.mean() * b.mean() / (a.mean() ** 2 + b.mean() ** 2)
    contrast = 2 * a.std() * b.std() / (a.var() + b.var())
    assert metrics.uiqi(a, b) == pytest.approx(np.corrcoef(a.ravel(), b.ravel())[0, 1] * luminance * contrast)


@given(st.floats(1e-6, 1e6))
def test_nrmse_is_the_sine_of_the_angle_at_any_scale(scale):
    assert metrics.nrmse(scale * np.array([1.0, 0.0, 9.0]), np.array([1.0, 1.0, 0.0])) == pytest.approx(
        0.5**0.5
    )


def test_a_blank_image_has_an_nrmse_of_one(images):
    assert metrics.nrmse(0 * images[0], images[1]) == 1


def test_squared_error_is_a_mean():
    assert metrics.squared_error(np.array([1.0, 3.0]), np.array([1.0, 0.0])) == 4.5


def test_dice_pools_the_labels_and_counts_confusions_against_them():
    assert metrics.dice(np.array([0, 1, 2, 2, 0]), np.array([0, 1, 1, 2, 2])) == 4 / 7
    assert metrics.dice(np.zeros(3), np.zeros(3)) == 1


@pytest.mark.parametrize(("slope", "share"), [(-0.9, 0), (-1.1, 1)])
def test_folding_is_of_the_map_with_its_identity(slope, share):
    x = np.indices((5, 6))[1]
    assert metrics.folded_share(np.stack([slope * x, 0.0 * x])) == share


def test_field_errors_count_only_the_region(xp):
    field, region = xp.asarray([[[0.6, 9.0]], [[0.8, 9.0]]]), xp.asarray([[True, False]])
    assert metrics.end_point_error(field, 0 * field, region) == pytest.approx(1)
    assert metrics.angular_error(field, 0 * field, region) == pytest.approx(45)
