import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mocostream.chains.api import reconstruct
from mocostream.chains.files import reconstruct_file
from mocostream.chains.loading import load_chain, parse_chain
from mocostream.chains.recorded_poses import load_with_poses
from mocostream.core.errors import Refusal
from mocostream.core.motion.recorded import in_plane, poses_at
from mocostream.core.poses import relative_to
from mocostream.gadgets.io.inputs.pose_table import read_pose_table
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.simulated import simulated_messages
from support.scans import image_error, pose_error, scan_of

UNREFINED = (
    b"gadgets: [whiten_noise, accumulate_shots, remove_oversampling, read_poses, combine_coils, recover]"
)
HEADING = "time_s,shift_x_mm,shift_y_mm,rotation_deg"
CLEAN = f"{HEADING}\n0,0,0,0\n0.5,1.25,-2,3\n"


def with_file(scan, path, *settings):
    chain = parse_chain(UNREFINED, "camera", [f"read_poses.file={path}", *settings])
    return reconstruct(simulated_messages(scan), chain)


def camera_log(path, scan, axes, centre):
    """A marker's poses in patient coordinates, 50 a second, on a clock that began 100 s before the scan."""
    starts = scan.schedule.start_s.ravel() - scan.schedule.start_s.min()
    times = np.arange(-1, starts[-1] + 1, 0.02)
    poses = scan.poses[np.searchsorted(starts, times + 0.04).clip(1) - 1]
    turns = Rotation.from_rotvec(poses[:, 2:] * axes[2])
    shifts = centre - turns.apply(centre) + poses[:, :2] @ axes[:2]
    marker = Rotation.from_rotvec([0.3, -1, 2]), np.array([5, -90, 40])
    rows = np.c_[100 + times, turns.apply(marker[1]) + shifts, (turns * marker[0]).as_rotvec(degrees=True)]
    np.savetxt(path, rows, delimiter=",", header="time_s,x_mm,y_mm,z_mm,rx_deg,ry_deg,rz_deg")
    return path


def test_a_cameras_log_corrects_an_oblique_slice(tmp_path):
    scan = scan_of(oblique_deg=30)
    head = list(simulated_messages(scan))[-1].heads[0]
    axes = np.array([head[name] for name in ("read_dir", "phase_dir", "slice_dir")], float)
    path = camera_log(tmp_path / "camera.csv", scan, axes, head["position"].astype(float))
    result = with_file(scan, path, "read_poses.start_s=100")
    assert pose_error(result.motion[0].poses, scan) < 1e-3 and image_error(result, scan) < 0.1
    with pytest.raises(Refusal, match=r"no pose within 0.5 s .*read_poses.start_s"):
        with_file(scan, path)


def test_the_motion_file_of_a_run_replaces_the_tracker(tmp_path):
    write_raw(tmp_path / "raw.h5", simulated_messages(scan := scan_of()))
    reconstruct_file(
        tmp_path / "raw.h5", load_chain("rigid"), Outputs(motion=(path := tmp_path / "mö: #1.csv"))
    )
    assert pose_error(with_file(scan, path).motion[0].poses, scan) < 0.2
    chain = load_with_poses("rigid", ["read_poses.start_s=2", "recover.strength=3"], path)
    assert "track_viterbi" not in chain.gadget_names and chain.gadgets[-1].strength == 3
    assert image_error(reconstruct(tmp_path / "raw.h5", chain), scan) < 0.08
    path.write_text("".join(path.read_text().splitlines(True)[:-1]))
    with pytest.raises(Refusal, match="no pose for shot 9"):
        with_file(scan, path)
    with pytest.raises(Refusal, match="no tracker"):
        load_with_poses("sense", [], path)


@given(st.integers(0, 999))
def test_poses_in_space_become_those_of_any_slice(seed):
    rng = np.random.default_rng(seed)
    poses, centre = rng.normal(0, [5, 5, 0.3], (4, 3)), rng.normal(0, 50, 3)
    axes = Rotation.random(random_state=seed).as_matrix()
    turns = Rotation.from_rotvec(poses[:, 2:] * axes[2])
    spatial = np.c_[centre - turns.apply(centre) + poses[:, :2] @ axes[:2], turns.as_rotvec()]
    assert np.allclose(in_plane(spatial, axes[:2], centre), relative_to(poses, 0))


def test_rotations_are_interpolated_along_the_shortest_arc():
    recorded = np.array([[0, 0, 0, 0, 0, np.radians(170)], [4, 0, 0, 0, 0, np.radians(-170)]])
    found = poses_at(np.array([1.25, 9]), np.array([1, 2]), recorded)
    assert np.allclose(found, [[1, 0, 0, 0, 0, np.radians(175)], recorded[1]])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Camera 2; exported\n\n" + CLEAN.replace(",", ";").replace(".", ",") + ";;;\n",
        'Rotation (deg)\t"Time [s]"\tShift X (mm)\tshift_y_mm\tnote\n3\t0.5\t1.25\t\u22122\tok\n0\t0\t0\t0\n',
        f"{CLEAN}0.7,NaN,,\n0.5, 1.25, -2, 3\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    table = read_pose_table(tmp_path / "a.csv")
    assert table.columns["time_s"].tolist() == [0, 0.5]
    assert np.allclose(table.poses[1], [1.25, -2, 0, 0, 0, np.radians(3)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("_mm", "_cm"), "names the columns"),
        (CLEAN.replace("1.25", "1,25"), "line 3 has 5 values"),
        (CLEAN.replace("1.25", '"1,250"'), "line 3: shift_x_mm is '1,250'"),
        (CLEAN + "0.5,9,9,9\n", "two different poses for time_s 0.5"),
        (HEADING, "no poses"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(Refusal, match=f"a.csv: .*{cause}"):
        read_pose_table(tmp_path / "a.csv")
