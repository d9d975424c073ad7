from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from mocostream.chains.api import reconstruct
from mocostream.chains.device import on_device
from mocostream.chains.loading import load_chain, parse_chain
from mocostream.chains.runner import run_chain
from mocostream.core.errors import Refusal
from mocostream.core.fourier import resample, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.metrics import end_point_error, nrmse, tissue
from mocostream.core.motion.dense import mixing
from mocostream.core.motion.dense.objective import Objective
from mocostream.core.operators.fields import in_pixels, invert, jacobian_determinant, resize_fields, warp
from mocostream.core.shots import ShotKind, Timing
from mocostream.core.simulation import phantoms
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import EndOfImage, Image, Key, Motion, Series, Shot, View
from support import cupy_stand_in

BREATHING = Protocol(matrix=64, coils=2, shots=8, lines=16, motion="breathing", shift_px=4)
CINE = replace(BREATHING, coils=4, shots=3, sampling="radial", lines=21)
PIXEL_MM = BREATHING.grid.spacing_mm[0]
FRONT = "whiten_noise, accumulate_shots, remove_oversampling, equalise_echoes, track_viterbi, combine_coils"
scanned = cache(simulate)


def run(scan, chain, *settings, device="cpu"):
    chain = load_chain(chain, settings) if chain.isalpha() else parse_chain(chain.encode(), "test", settings)
    return reconstruct(simulated_messages(scan), chain, device=device, threads=1)


def field_error_px(fields, scan):
    pairs = zip(fields[1:], scan.fields[1:], strict=True)
    return np.mean([end_point_error(*pair, tissue(scan.truth[0])) for pair in pairs]) / PIXEL_MM


def test_breathing_is_corrected_with_fields_that_do_not_fold(device):
    scan = scanned(BREATHING)
    cupy_stand_in.COUNTS.clear()
    result = run(scan, "nonrigid", device=device)
    counts = cupy_stand_in.COUNTS  # Only the stand-in counts.
    assert counts["operations"] <= 80_000 and counts["synchronisations"] <= 780
    fields = result.motion[0].fields
    assert (
        nrmse(result.corrected[0], scan.truth[0]) < 0.07 < 0.25 < nrmse(result.uncorrected[0], scan.truth[0])
    )
    assert field_error_px(fields, scan) < 0.22
    assert fields.shape == scan.fields.shape and not fields[0].any()
    assert min(jacobian_determinant(field / PIXEL_MM).min() for field in fields) > 0
    assert result.images[0].verdict.level == "corrected" and not result.warnings


@pytest.mark.parametrize(
    ("steps", "share"),
    [
        ("lapnet", 0.3),
        ("lapnet: {rounds: 1}", 0.3),
        ("lap: {rounds: 1}", 0.3),
        ("refine_fields", 0.2),
        ("refine_poses, lap, refine_fields", 0.2),
    ],
)
def test_each_motion_gadget_helps_without_the_others(steps, share):
    scan = scanned(BREATHING)
    fields = run(scan, f"gadgets: [{FRONT}, {steps}, recover_fields]").motion[0].fields
    assert field_error_px(fields, scan) < share * field_error_px(0 * fields, scan)


@pytest.mark.parametrize(
    ("blades", "device"),
    [(5, "cpu"), (10, "cpu"), (5, "stand-in"), pytest.param(5, "cuda", marks=pytest.mark.gpu)],
    indirect=["device"],
)
def test_attention_corrects_a_heartbeat(blades, device):
    scan = scanned(replace(BREATHING, motion="heartbeat", shots=blades, lines=24, golden=True))
    cupy_stand_in.COUNTS.clear()
    result = run(scan, "attention", device=device)
    counts = cupy_stand_in.COUNTS  # Only the stand-in counts.
    assert counts["operations"] <= 15_000 * blades and counts["synchronisations"] <= 130 * blades
    assert nrmse(result.corrected[0], scan.truth[0]) < 0.45 * nrmse(result.uncorrected[0], scan.truth[0])


def test_attention_finds_a_heartbeat_without_refinement():
    scan = scanned(replace(BREATHING, motion="heartbeat", shots=5, lines=24, golden=True))
    fields = run(scan, f"gadgets: [{FRONT}, attention, recover_fields]").motion[0].fields
    true = scan.fields[2]
    heart = np.hypot(*true) > 0.5 * np.hypot(*true).max()
    assert end_point_error(fields[2], true, heart) < 0.8 * end_point_error(0 * true, true, heart)


def through(fields, scan, *settings):
    """The image that `nonrigid` recovers if it is told these forward fields."""
    chain, stream = load_chain("nonrigid", settings), simulated_messages(scan)
    for gadget in chain.gadgets[:-3]:
        stream = gadget(stream)
    *messages, end = stream
    told = replace(Motion.none(end.key, len(fields)), fields=fields)
    return next(each for each in chain.gadgets[-1](iter([*messages, told, end])) if isinstance(each, Image))


def test_forward_fields_from_a_gadget_of_ones_own_are_used_and_exported():
    scan = scanned(BREATHING)
    image = through(scan.fields, scan)
    assert nrmse(image.pixels, scan.truth[0]) < 0.08 and field_error_px(image.motion.fields, scan) < 0.01


def test_fields_that_lead_far_over_the_edge_of_the_view_do_not_stall_recovery():
    scan = scanned(replace(BREATHING, motion="heartbeat", golden=True))
    places = BREATHING.grid.positions()
    air = (np.hypot(*places) / BREATHING.fov_mm - 0.48).clip(0)
    inward = scan.fields - (2 * air * places).astype(np.float32)
    true, wild = (
        nrmse(through(each, scan, "recover_fields.mixing_rounds=0").pixels, scan.truth[0])
        for each in (scan.fields, inward)
    )
    assert wild < 1.4 * true


def test_rigid_motion_is_part_of_the_fields_and_is_reported_as_poses():
    scan = scanned(replace(BREATHING, motion="jerky", rotation_deg=12))
    result = run(scan, "nonrigid")
    assert nrmse(result.corrected[0], scan.truth[0]) < 0.065
    assert (np.abs(result.motion[0].poses - scan.poses) < [1, 1, 0.015]).all()


@pytest.mark.parametrize("decay", [0, 0.3])
def test_the_gains_of_the_lines_are_those_of_the_echo_train(decay):
    scan = scanned(replace(BREATHING, echo_decay=decay))
    front = FRONT.replace("equalise_echoes, ", "")
    gains = run(scan, f"gadgets: [{front}, refine_fields, recover_fields]").motion[0].gains[0]
    true = np.exp(-decay * np.linspace(-0.5, 0.5, 16))
    np.testing.assert_allclose((gains / true)[1:-1], np.median(gains / true), atol=0.05)


def test_a_stray_first_blade_is_not_the_reference():
    motion = run(scanned(replace(BREATHING, stray_shots=(0,))), "nonrigid").motion[0]
    assert motion.reference == 1 and motion.weights[0] < 0.25 and not motion.fields[1].any()


def test_stray_blades_alone_do_not_start_mixing():
    scan = scanned(replace(BREATHING, stray_shots=(3,)))
    usual, unmixed = (run(scan, "nonrigid", f"recover_fields.mixing_rounds={n}").corrected for n in (12, 0))
    np.testing.assert_array_equal(usual, unmixed)


def test_the_image_takes_the_geometry_of_the_chosen_reference():
    scan = scanned(BREATHING)
    deepest = int(np.abs(scan.fields).sum((1, 2, 3)).argmax())
    image = run(scan, "nonrigid", f"refine_fields.reference={deepest}").corrected[0]
    moved = warp(scan.truth[0], invert(scan.fields[deepest] / PIXEL_MM), cubic=True)
    assert nrmse(image, moved) < 0.4 * nrmse(image, scan.truth[0])
    with pytest.raises(Refusal, match="there are 8 shots"):
        run(scan, "nonrigid", "refine_fields.reference=8")


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_the_scale_of_the_samples_does_not_matter(factor):
    scan = scanned(replace(BREATHING, snr=None))
    scaled = run(replace(scan, data=scan.data * np.float32(factor)), "nonrigid").corrected[0] / factor
    np.testing.assert_allclose(scaled, run(scan, "nonrigid").corrected[0], atol=0.03 * scan.truth.max())


@pytest.mark.parametrize(("protocol", "chain"), [(BREATHING, "nonrigid"), (CINE, "cine")])
def test_a_slice_of_noise_alone_gives_a_dark_image(protocol, chain):
    scan = scanned(protocol)
    noise = np.random.default_rng(0).choice(scan.noise[0], scan.data.shape)
    result = run(replace(scan, data=noise), chain)
    assert result.corrected.mean() < 0.05 * scan.truth.max()
    assert not any("failed" in text for text in result.warnings)


def test_inverted_tissue_keeps_its_brightness():
    body = phantoms.torso(128, np.random.default_rng(0))
    body[:, 64:] *= -1
    scan = simulate(BREATHING, body[None])
    result = run(scan, "nonrigid")
    assert nrmse(result.corrected[0], scan.truth[0]) < 0.4 * nrmse(result.uncorrected[0], scan.truth[0])


@pytest.mark.parametrize("most_groups", [18, 4])
def test_blood_that_no_field_explains_takes_its_brightness_in_the_reference(most_groups, monkeypatch, device):
    monkeypatch.setattr(mixing, "MOST_GROUPS", most_groups)
    body = phantoms.torso(128, np.random.default_rng(0))
    vessel = np.hypot(*Grid(body.shape, body.shape).positions()) < 9
    frames = np.stack([np.where(vessel, 1.2 * (shot % 4 == 0), body) for shot in range(8)])
    film = simulate(replace(BREATHING, slices=8, coils=1, echo_decay=0, golden=True), frames)
    schedule = replace(film.schedule, start_s=film.schedule.start_s[:1])
    scan = replace(film, data=film.data[range(8), range(8)][None], schedule=schedule)
    nearby = ndimage.binary_dilation(vessel[::2, ::2], iterations=3)
    mixed, plain = (
        nrmse(
            run(scan, "nonrigid", f"recover_fields.mixing_rounds={rounds}", device=device).corrected[0],
            film.truth[0],
            nearby,
        )
        for rounds in (12, 0)
    )
    assert mixed < 0.5 * plain


def test_fields_come_with_each_blade_and_the_work_is_linear_in_them(monkeypatch):
    evaluated, cost = [], Objective.__call__

    def counted(objective, vector, held):
        evaluated.append(len(objective.unpack(vector)[1]))
        return cost(objective, vector, held)

    monkeypatch.setattr(Objective, "__call__", counted)

    def work_a_blade(blades):
        evaluated.clear()
        scan = simulate(replace(BREATHING, matrix=32, shots=blades, lines=8, golden=True, shift_px=1))
        chain = load_chain("nonrigid", ["refine_fields.effort=0.2"])
        messages = run_chain(chain, simulated_messages(scan), device="cpu", threads=1)
        counts = [len(each.poses) for each in messages if isinstance(each, Motion)]
        assert counts == sorted(counts) and set(counts) == set(range(1, blades + 1))
        return sum(evaluated) / blades

    assert work_a_blade(36) < 1.5 * work_a_blade(9)


@pytest.mark.parametrize("sampling", ["radial", "cartesian"])
def test_cine_recovers_every_state_from_all_the_data(sampling, device):
    scan = scanned(replace(CINE, sampling=sampling))
    cupy_stand_in.COUNTS.clear()
    result = run(scan, "cine", "recover_fields.every_state=true", "refine_fields.effort=0.6", device=device)
    counts = cupy_stand_in.COUNTS  # Only the stand-in counts.
    assert counts["operations"] <= 95_000 and counts["synchronisations"] <= 900
    states = result.series(Series.STATES)
    assert field_error_px(result.motion[0].fields, scan) < 0.15
    assert [state.key.phase for state in states] == [0, 1, 2]
    for state, field in zip(states, scan.fields, strict=True):
        assert nrmse(state.pixels, warp(scan.truth[0], invert(field / PIXEL_MM), cubic=True)) < 0.1


def test_one_state_is_refused():
    with pytest.raises(Refusal, match="free_breathing"):
        run(scanned(replace(CINE, shots=1, lines=64, motion="none")), "cine")


def test_undersampled_volumes_are_registered_and_recovered(device):
    rng, grid = np.random.default_rng(0), Grid((16, 24, 20), (64, 72, 80))
    inside = ((grid.positions().T / grid.fov_mm[::-1]) ** 2).sum(-1).T < 0.16
    body = ndimage.gaussian_filter(
        inside * (1 + (resample(rng.random((6, 8, 7)), grid.shape).real > 0.5)), 0.6, output=np.float32
    )
    field = resize_fields(rng.uniform(-0.2, 0.2, (3, 2, 2, 2)).astype(np.float32), grid.shape)
    k, view = np.moveaxis(grid.frequencies(), 0, -1), View(grid, grid, None, 64)
    stream = []
    for index, state in enumerate([body, warp(body, invert(field), cubic=True)]):
        lines = rng.random(grid.shape[:2]) < 0.02 / np.linalg.norm(k[:, :, 10], axis=-1).clip(1e-3)
        data = to_kspace(state, (0, 1, 2))[lines][None]
        common = {"key": Key(), "view": view, "expected": 2, "noise": 0.0, "colouring": np.ones((1, 1))}
        measured, maps = np.ones(data.shape[1:], np.float32), np.ones((1, *grid.shape), np.complex64)
        stream.append(
            Shot(
                kind=ShotKind.LINES,
                timing=Timing.unknown(len(measured)),
                index=index,
                data=data,
                k=k[lines],
                measured=measured,
                maps=maps,
                **common,
            )
        )
    stream = iter([*(on_device(shot, device) for shot in stream), EndOfImage(Key())])
    for gadget in load_chain("cine").gadgets[-3:]:
        stream = gadget(stream)
    corrected, uncorrected = (each for each in stream if isinstance(each, Image))
    found = in_pixels(corrected.motion.fields[1], grid)
    assert end_point_error(found, field, inside) < 0.3 * end_point_error(0 * field, field, inside)
    assert nrmse(corrected.pixels, body) < 0.15 < nrmse(uncorrected.pixels, body) < 0.25


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("whiten_noise, accumulate_shots, lapnet, recover_fields", "combine_coils or estimate_maps"),
        (f"{FRONT}, recover_fields", "fields"),
        (f"{FRONT}, lapnet, recover", "fields"),
        (f"{FRONT}, refine_fields, lapnet, recover_fields", "fields"),
    ],
)
def test_chains_that_cannot_work_are_refused(steps, cause):
    with pytest.raises(Refusal, match=cause):
        run(scanned(BREATHING), f"gadgets: [{steps}]")


def test_fields_count_although_changes_of_brightness_leave_most_of_the_misfit():
    body = phantoms.torso(128, np.random.default_rng(0))
    flicker = ndimage.gaussian_filter(np.random.default_rng(1).standard_normal((8, 128, 128)), (0, 5, 5))
    frames = body * (1 + 0.3 * flicker / flicker.std())
    film = simulate(replace(BREATHING, slices=8, coils=1, shift_px=0.7, golden=True), frames)
    schedule = replace(film.schedule, start_s=film.schedule.start_s[:1])
    result = run(replace(film, data=film.data[range(8), range(8)][None], schedule=schedule), "nonrigid")
    verdict = result.images[0].verdict
    assert 0.82 < verdict.misfit_after / verdict.misfit_before < 0.95 and verdict.level == "doubtful"
