import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import ndimage

from mocostream.core.arrays import to_host
from mocostream.core.errors import Refusal
from mocostream.core.metrics import end_point_error, folded_share, tissue
from mocostream.core.operators.fields import compose, invert, warp
from mocostream.core.simulation.random_objects import body, organs, smooth_flow
from mocostream.core.simulation.undersampling import received, undersampled
from mocostream.models.lapnet import untrained
from mocostream.models.registration import register
from mocostream.models.storage import SHIPPED
from mocostream.models.training.lapnet_pairs import training_batch

METHODS = ["lapnet", "lap", "lap-kspace", "csa"]


def moved(shape, peak=3.0, seed=1):
    """Images (2, *shape), and the error of a field as a share of the true field's length."""
    rng = np.random.default_rng(seed)
    image, field = organs(rng, shape) * body(rng, shape), smooth_flow(rng, shape, peak)

    def error(found):
        return end_point_error(found, field, tissue(image)) / end_point_error(0 * field, field, tissue(image))

    return np.stack([image, warp(image, invert(field, 20), cubic=True)]), error


@pytest.mark.parametrize("method", METHODS)
def test_a_known_field_is_found_at_an_odd_size_and_any_brightness(method, xp):
    images, error = moved((75, 101))
    fields = to_host(register(xp.asarray(1e-9 * images[0]), xp.asarray(1e4 * images[::-1]), method))
    assert fields.shape == (2, 2, 75, 101)
    assert fields.dtype == np.float32
    assert error(fields[0]) < 0.25
    assert abs(fields[1]).mean() < 0.1
    assert folded_share(fields[0]) == 0


@pytest.mark.parametrize("method", METHODS[:3])
def test_volumes(method, xp):
    images, error = moved((24, 32, 28), peak=2)
    assert error(to_host(register(xp.asarray(images[0]), xp.asarray(images[1:]), method))[0]) < 0.5


@pytest.mark.parametrize("complete", [None, 0, 1])
@pytest.mark.parametrize(
    ("pattern", "acceleration"), [("blades", 4), ("radial", 8), ("poisson", 8), ("cartesian", 4)]
)
def test_lapnet_copes_with_different_parts_of_kspace(pattern, acceleration, complete):
    (images, error), rng = moved((96, 96), peak=4), np.random.default_rng(0)
    sampled = [
        (image, None) if state == complete else undersampled(image, pattern, acceleration, 96, rng)
        for state, image in enumerate(received(images, 50, rng))
    ]
    (reference, theirs), (moving, ours) = sampled
    field = register(reference, 1j * moving[None], "lapnet", reference_coverage=theirs, moving_coverage=ours)[
        0
    ]
    assert error(field) < 0.25


@pytest.mark.parametrize("method", ["lapnet", "csa"])
@pytest.mark.parametrize("count", [1, 3])
def test_sequences_of_blades(method, count, xp):
    (images, error), rng = moved((96, 96), peak=4), np.random.default_rng(0)
    sampled = [undersampled(images[state], "blades", 3, 96, rng) for state in [0] + [1] * count]
    blades, coverages = (xp.asarray(np.stack(each)) for each in zip(*sampled, strict=True))
    fields = register(
        blades[0], blades[1:], method, reference_coverage=coverages[0], moving_coverage=coverages[1:]
    )
    assert max(map(error, to_host(fields))) < 0.6


@pytest.mark.parametrize("method", METHODS)
def test_backward_fields_undo_the_forward_ones(method):
    images, _ = moved((64, 64))
    forward, backward = (register(images[0], images[1:], method, backward=way)[0] for way in (False, True))
    inside = tissue(images[0])
    assert abs(compose(forward, backward))[:, inside].mean() < 0.15 * abs(forward)[:, inside].mean()


@pytest.mark.parametrize(
    ("shape", "shift"), [((80, 100), (-16, 0)), ((96, 96), (13, 14)), ((40,) * 3, (8, 0, -3))]
)
def test_a_shift_of_a_fifth_of_the_view_is_found(shape, shift):
    rng = np.random.default_rng(0)
    image = organs(rng, shape) * body(rng, shape)
    field = register(image, ndimage.shift(image, shift, order=0)[None], "lapnet")[0]
    assert abs(np.median(field[:, tissue(image)], 1) - shift[::-1]).max() < 0.3


def test_the_shipped_lapnet_beats_the_fixed_rule():
    truth, errors = training_batch([], 8, False, np.random.default_rng(0)), {}
    for method in ("lapnet", "lap-kspace"):
        fields = [
            register(
                first, second[None], method, reference_coverage=theirs, moving_coverage=ours, backward=True
            )[0]
            for first, second, theirs, ours in zip(*vars(truth.pairs).values(), strict=True)
        ]
        errors[method] = np.mean(list(map(end_point_error, fields, truth.fields, truth.tissue)))
    assert errors["lapnet"] < 0.9 * errors["lap-kspace"]


@pytest.mark.parametrize("method", METHODS)
def test_blank_images_do_not_move(method):
    assert abs(register(np.zeros((9, 40)), np.zeros((1, 9, 40)), method)).max() < 0.01


def test_the_attention_network_leaves_a_still_image_and_its_background_alone():
    (image, _), _ = moved((96, 96))
    assert abs(register(image, image[None], "csa", refine=False)).max() < 0.01


def test_an_untrained_lapnet_of_any_size_is_plain_lap(tmp_path):
    (reference, moving), _ = moved((48, 48))
    untrained(0, width=5, depth=2).write(tmp_path / "w")
    expected = register(reference, moving[None], "lap-kspace")
    np.testing.assert_allclose(
        register(reference, moving[None], "lapnet", weights=tmp_path / "w"), expected, atol=1e-5
    )


@pytest.mark.parametrize("method", ["lapnet", "csa"])
def test_threads_agree(method):
    (reference, moving), _ = moved((48, 48))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: register(reference, moving[None], method), range(2))
    np.testing.assert_array_equal(first, second)


def test_lapnet_does_not_import_pytorch():
    program = (
        "import sys, numpy; from mocostream.models.registration import register;"
        "register(numpy.eye(16), numpy.eye(16)[None], 'lapnet'); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("shapes", "method", "weights", "cause"),
    [
        ([(8, 8), (1, 8, 9)], "lap", None, "shape"),
        ([(2, 8), (1, 2, 8)], "lap", None, "sides"),
        ([(8, 8, 8), (1, 8, 8, 8)], "csa", None, "2D"),
        ([(8, 8), (1, 8, 8)], "lapnet", SHIPPED / "csa.safetensors", "weights for csa"),
        ([(8, 8), (1, 8, 8)], "lapnet", SHIPPED / "csa.md", "does not hold weights"),
        ([(8, 8), (1, 8, 8)], "lapnet", SHIPPED / "absent", "no such file"),
        ([(8, 8), (1, 8, 8)], "lap", SHIPPED / "csa.safetensors", "has no weights"),
    ],
)
def test_refusals(shapes, method, weights, cause):
    with pytest.raises(Refusal, match=cause):
        register(*map(np.ones, shapes), method, weights=weights)
