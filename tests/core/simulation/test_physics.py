"""Each effect of a real scanner, switched on alone."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mocostream.core.errors import Refusal
from mocostream.core.motion.head.geometry import placement, rotation_matrices
from mocostream.core.simulation import tissues
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.io.simulated import simulated_messages
from support.arrays import relative_error

BARE = Protocol(
    contrast="t2",
    matrix=32,
    shots=4,
    lines=12,
    coils=1,
    snr=None,
    motion="none",
    phase_errors=False,
    echo_decay=0,
)


@cache
def scan_with(**settings):
    return simulate(replace(BARE, **settings))


def test_echo_trains_agree_with_spinning_isochromats():
    turns = Rotation.from_euler("z", np.arange(64)[:, None] * 2 * np.pi / 64)
    for tissue, amplitudes in enumerate(tissues.echo_amplitudes(10, 8, 120)):
        decay = np.exp(-4 / np.array([tissues.T2_MS[tissue]] * 2 + [tissues.T1_MS[tissue]]))
        spins = np.tile([1.0, 0, 0], (64, 1))
        for amplitude in amplitudes:
            spins = Rotation.from_euler("x", 120, degrees=True).apply(turns.apply(spins * decay))
            spins = turns.apply(spins * decay)
            assert spins[:, 0].mean() == pytest.approx(amplitude)


@pytest.mark.parametrize(
    ("contrast", "rising"),
    [
        ("t2", [tissues.WHITE, tissues.GREY, tissues.FLUID]),
        ("flair", [tissues.FLUID, tissues.WHITE, tissues.GREY]),
        ("t1", [tissues.FLUID, tissues.GREY, tissues.WHITE]),
        ("pd", [tissues.WHITE, tissues.GREY]),
    ],
)
def test_contrasts_rank_the_tissues_as_in_the_clinic(contrast, rising):
    repetition_ms = tissues.REPETITION_MS[contrast]
    echo = tissues.echo_amplitudes(14, 7, 150)[:, -1 if contrast in ("t2", "flair") else 0]
    brightness = tissues.Preparation(contrast, repetition_ms).magnetisation(repetition_ms) * echo
    assert (np.diff(np.abs(brightness[rising])) > 0).all()


@pytest.mark.parametrize(("order", "centre_echo"), [("linear", 6), ("centric", 0), ("shifted", 2)])
def test_the_central_line_has_the_contrast_of_the_truth_and_arrives_in_its_turn(order, centre_echo):
    scan, steady = scan_with(echo_order=order, echo_trains=True), scan_with(echo_order=order)
    assert relative_error(scan.data[..., 6, :], steady.data[..., 6, :]) < 2e-3
    assert relative_error(scan.data[..., 0, :], steady.data[..., 0, :]) > 0.1
    np.testing.assert_array_equal(scan.truth, steady.truth)
    heads = list(simulated_messages(scan))[1].heads
    assert heads["idx"]["kspace_encode_step_1"][centre_echo] == 6
    np.testing.assert_allclose(heads["acquisition_time_stamp"] * 2.5, np.arange(12) * 7, atol=1.25)


def test_only_the_first_blade_is_brighter_without_a_dummy_repetition():
    scan, steady = scan_with(dummy_repetition=False), scan_with()
    np.testing.assert_array_equal(scan.data[:, 1:], steady.data[:, 1:])
    assert np.abs(scan.data[:, 0]).max() > 1.05 * np.abs(steady.data[:, 0]).max()


def test_fat_shifts_as_far_as_an_equal_offset_shifts_everything():
    hertz = -3.4e-6 * BARE.larmor_hz
    still, fatty = scan_with(bandwidth_hz=200), scan_with(bandwidth_hz=200, fat_ppm=-3.4)
    ramp = np.exp(-2j * np.pi * hertz / 200 * BARE.readout_steps / BARE.matrix)
    assert relative_error(scan_with(bandwidth_hz=200, offset_hz=hertz).data, still.data * ramp) < 1e-3
    opposite = scan_with(bandwidth_hz=200, fat_ppm=3.4)
    assert relative_error(fatty.data, still.data) > 0.005
    assert relative_error((opposite.data - still.data) * -ramp, fatty.data - still.data) < 0.01


def test_loops_brighten_the_scalp_and_the_truth_has_their_shading():
    even, shaded = scan_with(coils=8).truth[0], scan_with(coils=8, loop_coils=True).truth[0]
    assert (shaded / even)[16, 6] > 1.5 * (shaded / even)[16, 16]


def test_an_echo_offset_moves_each_blades_peak():
    peaks = np.abs(scan_with(echo_offset_steps=3).data[0, :, 0]).reshape(4, -1).argmax(1)
    assert len(set(peaks)) > 2
    assert relative_error(scan_with(diffusion_phase_rad=4).data, scan_with().data) > 0.5


def test_asymmetric_echoes_and_partial_blades_lose_their_start():
    scan = scan_with(echo_fraction=0.75, line_fraction=0.75, echo_order="centric")
    assert relative_error(scan.data, scan_with(echo_order="centric").data[..., 3:, 16:]) < 1e-3
    assert set(list(simulated_messages(scan))[1].heads["center_sample"]) == {16}


def test_a_delay_moves_the_samples_along_the_readout():
    assert relative_error(scan_with(delay_steps=(0.5, 0.5)).data[..., :-1], scan_with().data[..., 1:]) < 1e-3


def test_a_slice_is_placed_where_the_pose_puts_the_tissue():
    rng = np.random.default_rng(0)
    pose, column = rng.normal(0, [5, 5, 5, 0.2, 0.2, 0.2]), rng.normal(0, 50, 2)
    np.testing.assert_allclose(rotation_matrices(pose), Rotation.from_rotvec(pose[3:]).as_matrix())
    place = placement(pose, np.array(12.0))
    moved = rotation_matrices(pose) @ [*column, place.middle_mm + place.slope @ column] + pose[:3]
    np.testing.assert_allclose(moved, [*place.matrix @ column + place.shift_mm, 12])


def test_a_slide_by_one_slice_between_passes_shows_the_neighbour():
    stack = {"slices": 4, "passes": 2, "gap_mm": 1.25, "shift_px": 0, "rotation_deg": 0}
    scan = scan_with(**stack, motion="between_passes", slide_mm=6.25)
    neighbour = 1 - int(np.sign(scan.head_poses[1, 0, 2]))
    assert relative_error(scan.data[1], scan.data[neighbour]) < 1e-3
    readouts = list(simulated_messages(scan))[1:]
    assert [each.heads["idx"]["slice"][0] for each in readouts] == [0, 2] * 4 + [1, 3] * 4
    assert readouts[1].heads["position"][0, 2] == 3.125


def test_spin_history_changes_only_the_repetitions_of_a_move():
    stack = {"slices": 4, "motion": "jerky", "slide_mm": 4, "shots": 6, "slice_order": "interleaved"}
    scan, plain = scan_with(**stack, spin_history=True), scan_with(**stack)
    change = [relative_error(scan.data[:, shot], plain.data[:, shot]) for shot in range(6)]
    assert change[0] < 1e-5
    assert np.argmax(change) == np.abs(np.diff(scan.head_poses[0, :, 2])).argmax() + 1
    assert max(change) > 0.03


def test_an_effect_of_tissues_without_tissues_is_refused():
    with pytest.raises(Refusal, match="fat_ppm acts on a head of tissues"):
        Protocol(fat_ppm=-3.4)


def test_a_breathing_torso_has_fat_that_shifts_and_organs_that_move():
    still, breathing = (scan_with(motion="breathing", shift_px=px) for px in (0, 2))
    shifted = scan_with(motion="breathing", shift_px=0, fat_ppm=-3.4, field_t=3, bandwidth_hz=390)
    assert relative_error(breathing.data[:, 0], still.data[:, 0]) < 1e-5
    assert relative_error(breathing.data, still.data) > 0.05 < relative_error(shifted.data, still.data)
    np.testing.assert_allclose(shifted.truth, still.truth)
    with pytest.raises(Refusal, match="only a rigid head"):
        replace(BARE, motion="breathing", nod_deg=2)
