import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mocostream.core.errors import Refusal
from mocostream.core.fourier import to_image, to_kspace
from mocostream.core.metrics import nrmse
from mocostream.core.simulation.phantoms import torso
from mocostream.core.simulation.undersampling import poisson_disc, undersampled
from mocostream.models.training.augment import SIDE, random_view, seen_through
from mocostream.models.training.data import Series, read_series, split

CYCLE = np.random.default_rng(0).random((3, 5, 20, 24), np.float32)  # slice, frame, y, x


def save_nifti(path, array):
    nibabel.save(nibabel.Nifti1Image(array.T, np.eye(4)), path)


def test_the_layout_of_acdc(tmp_path):
    folder = tmp_path / "training" / "patient007"
    folder.mkdir(parents=True)
    (folder / "Info.cfg").write_bytes(b"ED: 1\r\nES: 4\r\nGroup: NOR\r\n")
    save_nifti(folder / "patient007_4d.nii.gz", CYCLE.swapaxes(0, 1))
    for frame in (1, 4):
        save_nifti(folder / f"patient007_frame{frame:02}.nii.gz", CYCLE[:, frame - 1])
        save_nifti(
            folder / f"patient007_frame{frame:02}_gt.nii.gz", (CYCLE[:, frame - 1] > 0.5).astype(np.uint8)
        )
    series = read_series([tmp_path])
    assert {each.subject for each in series} == {"patient007"}
    np.testing.assert_array_equal([each.frames for each in series[:3]], CYCLE[:, [0, 3]])
    np.testing.assert_array_equal([each.labels for each in series[:3]], CYCLE[:, [0, 3]] > 0.5)
    np.testing.assert_array_equal([each.frames for each in series[3:]], CYCLE)


def test_arrays_and_nifti_give_the_same_series(tmp_path):
    np.save(tmp_path / "a.npy", CYCLE)
    np.savez(tmp_path / "a_again.npz", anything=CYCLE)
    save_nifti(tmp_path / "b.1.nii", CYCLE.swapaxes(0, 1))
    (tmp_path / "._a.npy").write_text("left by another system")
    series = read_series([tmp_path])
    assert [each.subject for each in series] == ["a"] * 6 + ["b.1"] * 3
    np.testing.assert_array_equal([each.frames for each in series], np.tile(CYCLE, (3, 1, 1, 1)))


def test_a_blank_frame_does_not_cost_its_series(tmp_path):
    np.save(tmp_path / "a.npy", np.pad(CYCLE[0], [(1, 1), (0, 0), (0, 0)]))
    np.testing.assert_array_equal(read_series([tmp_path])[0].frames, CYCLE[0])


@pytest.mark.parametrize(
    ("array", "cause"), [(CYCLE[None], "expected"), (CYCLE * np.nan, "finite"), (CYCLE * 0, "no images")]
)
def test_unusable_arrays_are_refused(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(Refusal, match=cause):
        read_series([tmp_path])


@given(st.lists(st.sampled_from("abcdefgh")), st.integers(2, 4))
def test_each_subject_is_held_out_once_and_never_leaks(names, folds):
    series, held_out = [Series(name, CYCLE[0]) for name in [*"abcd", *names]], []
    for fold in range(folds):
        training, validation = split(series, folds, fold)
        assert len(training) + len(validation) == len(series)
        assert not {each.subject for each in training} & {each.subject for each in validation}
        held_out += {each.subject for each in validation}
    assert sorted(held_out) == sorted({each.subject for each in series})


def test_all_frames_of_a_series_are_augmented_alike():
    rng = np.random.default_rng(0)
    first, second = seen_through(np.stack([CYCLE[0, 0], 2 * CYCLE[0, 0]]), random_view(rng), rng)
    assert first.shape == (SIDE, SIDE)
    np.testing.assert_allclose(second, 2 * first, rtol=1e-5)


@pytest.mark.parametrize("acceleration", [1, 2, 8, 30])
def test_poisson_discs_have_their_acceleration_and_keep_their_distance(acceleration):
    mask = poisson_disc(64, acceleration, 0)
    assert 1 / mask.mean() == pytest.approx(acceleration, rel=0.05)
    assert mask[31:34, 31:34].all()
    assert acceleration < 8 or not (mask[:8, 1:] & mask[:8, :-1]).any()


@pytest.mark.parametrize("pattern", ["blades", "radial", "poisson", "cartesian"])
def test_a_coverage_describes_its_zero_filled_image(pattern):
    rng = np.random.default_rng(0)
    truth = torso(64, rng)
    image, coverage = undersampled(truth, pattern, 6, 64, rng)
    assert nrmse(abs(to_image(to_kspace(truth) * coverage)), abs(image)) < 0.7 * nrmse(truth, abs(image))
