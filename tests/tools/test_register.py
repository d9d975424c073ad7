import nibabel
import numpy as np
import pytest

from mocostream.core.errors import Refusal
from mocostream.core.simulation.random_objects import body, organs
from mocostream.tools.register import Method, command


@pytest.fixture
def volumes(tmp_path, monkeypatch):
    """(frame, z, y, x): the second lies 2 pixels further along x."""
    monkeypatch.chdir(tmp_path)
    rng, shape = np.random.default_rng(0), (16, 32, 40)
    volume = organs(rng, shape) * body(rng, shape)
    return np.stack([volume, np.roll(volume, 2, -1)])


@pytest.mark.parametrize("method", Method)
def test_series_of_arrays(volumes, method, tmp_path, device):
    frames = (200 * volumes[:, 7:9].swapaxes(0, 1)).astype(np.uint8)
    np.save("frames.npy", frames)
    command(
        [tmp_path / "frames.npy"], method, tmp_path / "fields.npy", tmp_path / "warped.npy", device=device
    )
    fields = np.load("fields.npy")
    assert fields.shape == (2, 2, 2, 32, 40)
    assert not fields[:, 0].any()
    np.testing.assert_allclose(np.median(fields[:, 1], (0, 2, 3)), [2, 0], atol=0.4)
    assert (
        abs(np.load("warped.npy")[:, 1] - frames[:, 0]).mean()
        < 0.25 * abs(1.0 * frames[:, 1] - frames[:, 0]).mean()
    )


@pytest.mark.parametrize("in_3d", [False, True])
def test_nifti_keeps_its_geometry_and_its_axes(volumes, in_3d, tmp_path):
    affine = np.array([[0, -2, 0, 5], [1.5, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1]])
    paths = [tmp_path / "a.nii", tmp_path / "b.nii.gz"]
    for path, volume in zip(paths, volumes, strict=True):
        nibabel.save(nibabel.Nifti1Image(volume.T, affine), path)
    command(paths, fields=tmp_path / "f.nii.gz", warped=tmp_path / "w.nii", reference=1, volumes=in_3d)
    fields, warped = nibabel.load("f.nii.gz"), nibabel.load("w.nii")
    np.testing.assert_allclose([fields.affine, warped.affine], [affine] * 2, atol=1e-6)
    assert fields.shape == (40, 32, 16, 2, 2 + in_3d)
    np.testing.assert_allclose(
        np.median(fields.get_fdata()[..., 0, :], (0, 1, 2)), [-2, 0, 0][: 2 + in_3d], atol=0.2
    )
    np.testing.assert_array_equal(warped.get_fdata()[..., 1], volumes[1].T)


@pytest.mark.parametrize(
    ("inputs", "output", "cause"),
    [
        (["image.npy"], "f.npy", "expected"),
        (["volume.nii"], "f.npy", "fourth axis"),
        (["volume.nii", "elsewhere.nii"], "f.npy", "resample"),
        (["image.npy", "frames.npy"], "f.npy", "one image"),
        (["holes.npy"], "f.npy", "not finite"),
        (["text.npy"], "f.npy", "not a readable"),
        (["cut.nii"], "f.npy", "not a readable"),
        (["frames.npy"], "f.nii", "geometry"),
        (["frames.npy"], "frames.npy", "is an input"),
        (["frames.npy"], "image.npy", "exists"),
    ],
)
def test_refusals_leave_no_output(volumes, inputs, output, cause, tmp_path):
    for name, array in {
        "image": volumes[0, 0],
        "frames": volumes[:, 0],
        "holes": volumes[:, 0] * np.nan,
    }.items():
        np.save(name, array)
    for name, scale in {"volume.nii": 1, "elsewhere.nii": 2}.items():
        nibabel.save(nibabel.Nifti1Image(volumes[0].T, np.diag([scale, 1, 1, 1])), name)
    (tmp_path / "text.npy").write_text("1 2 3")
    (tmp_path / "cut.nii").write_bytes((tmp_path / "volume.nii").read_bytes()[:999])
    before = set(tmp_path.iterdir())
    with pytest.raises(Refusal, match=cause):
        command([tmp_path / name for name in inputs], fields=tmp_path / output)
    assert set(tmp_path.iterdir()) == before
