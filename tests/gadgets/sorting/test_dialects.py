"""Every way of writing blades gives the same shots."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Header
from mocostream.gadgets.mrd.records import LINE, PARTITION
from support.dialects import Dialect, Protocol, header, readouts, stream, written
from support.sorted_shots import accumulated, assert_faithful, shots_in

AXES = {"units": "absent", "turning_axes": True}
LINES_OUTERMOST = ("line", "repetition", "average", "shot", "slice", "contrast", "partition")
SLICES_INNERMOST = ("repetition", "average", "shot", "line", "contrast", "partition", "slice")
DIALECTS = [
    *({"units": units} for units in ("cycles", "encoded cycles", "radians", "per metre", "peak")),
    *({"third": third} for third in ("kz", "weights")),
    *({"kind": kind} for kind in ("cartesian", "propellor", "radial")),
    *({"counter": name} for name in (None, "repetition", "set", "phase", "contrast", "average")),
    *({"counter": name} for name in ("user_2", PARTITION)),
    *({"line_counter": way} for way in ("running", "matrix", "zero")),
    *({"limits": limits} for limits in ("none", "placeholders")),
    *({"last_flags": flags, "limits": "none"} for flags in ("none", "shot")),
    *({"header_oversampling": axes} for axes in ("none", "both")),
    *({"reversal": way, "first_line": 3} for way in ("flagged", "unflagged")),
    *({"reversal": way, "discard": (3, 5), **AXES} for way in ("flagged", "centre of flipped")),
    *({"loops": loops, "limits": "none"} for loops in (LINES_OUTERMOST, SLICES_INNERMOST)),
    *({"scale": scale} for scale in (1e-12, 1e12)),
    {"extras": True, "discard": (4, 1)},
    {"turning_axes": True},
    {"turning_axes": True, "reversal": "unflagged", "first_line": 3},
    {"turning_axes": True, "turning_trajectory": False, "units": "encoded cycles"},
    {**AXES, "header_oversampling": "none", "kind": "propellor"},
    {**AXES, "counter": None, "line_counter": "running", "centre_sample": False},
    {**AXES, "limits": "none", "counter": "repetition", "kind": "cartesian"},
]


def assert_same_shots(messages, plain, scale=1):
    for shot, wanted in zip(shots_in(messages), shots_in(plain), strict=True):
        assert (shot.key, shot.view.grid, shot.blade.grid) == (
            wanted.key,
            wanted.view.grid,
            wanted.blade.grid,
        )
        np.testing.assert_allclose(shot.k, wanted.k, atol=1e-6)
        found, true = (np.tensordot(each.colouring, each.data, 1) for each in (shot, wanted))
        np.testing.assert_allclose(found / scale, true, atol=1e-4 * abs(true).max())


@pytest.fixture(scope="module")
def plain():
    return accumulated(written(Protocol(oblique=True)))


@pytest.mark.parametrize("way", DIALECTS, ids=str)
def test_a_dialect_gives_the_plain_shots(way, plain):
    protocol, dialect = Protocol(oblique=True), Dialect(**way)
    messages = accumulated(written(protocol, dialect))
    assert_faithful(messages, protocol, dialect.scale)
    assert_same_shots(messages, plain, dialect.scale)
    assert all(1e-3 < abs(shot.data).max() < 1e9 for shot in shots_in(messages))


@pytest.mark.parametrize("way", [{}, {"units": "peak", "limits": "none"}, AXES], ids=str)
@pytest.mark.parametrize(
    ("change", "image", "blade"),
    [
        ({"matrix": 33, "lines": 7}, 33, (7, 66)),
        ({"recon": (64, 64)}, 32, (8, 64)),
        ({"recon": (32, 24), "recon_fov": (200, 150)}, 32, (8, 64)),
        ({"oversampling": 1, "step_deg": 111.246}, 32, (8, 32)),
        ({"phase_oversampling": 1.25}, 40, (8, 64)),
        ({"echo_start": 0.3}, 32, (8, 64)),
        ({"skip": 2}, 32, (16, 64)),
        ({"skip": 3, "calibration": 6}, 32, (24, 64)),
        ({"step_deg": 45}, 32, (8, 64)),
        ({"contrasts": 2, "averages": 2, "repetitions": 2, "slices": 1}, 32, (8, 64)),
    ],
    ids=str,
)
def test_a_protocol_keeps_every_sample_in_its_place(change, image, blade, way):
    protocol = Protocol(**{"slices": 1, **change})
    messages = accumulated(written(protocol, Dialect(**way)))
    assert_faithful(messages, protocol)
    shot = shots_in(messages)[-1]
    assert (shot.view.grid.shape, shot.blade.grid.shape) == ((image, image), blade)
    assert shot.index == protocol.shots * protocol.averages - 1
    assert shot.view.output.shape[::-1] == (protocol.recon or (protocol.matrix,) * 2)


@settings(max_examples=30)
@given(
    loops=st.one_of(st.permutations(Dialect.loops).map(tuple), st.just(("random",))),
    counter=st.sampled_from([None, "segment", "set", "user_0"]),
    limits=st.sampled_from(["right", "none", "placeholders"]),
    flags=st.sampled_from(["image", "shot", "none"]),
    run=st.integers(1, 50),
)
def test_no_order_closes_a_blade_or_an_image_early(loops, counter, limits, flags, run):
    protocol = Protocol(contrasts=2, coils=1, oversampling=1)
    dialect = Dialect(loops=loops, counter=counter, limits=limits, last_flags=flags)
    assert_faithful(accumulated(written(protocol, dialect, run)), protocol)


@pytest.mark.parametrize("run", [1, 5, 1000])
def test_how_the_stream_is_cut_changes_nothing(run):
    protocol, dialect = Protocol(noise=3), Dialect(limits="none", extras=True, loops=SLICES_INNERMOST)
    cut, usual = (accumulated(written(protocol, dialect, length)) for length in (run, 64))
    assert list(map(type, cut)) == list(map(type, usual))
    for one, other in zip(shots_in(cut), shots_in(usual), strict=True):
        np.testing.assert_array_equal(one.data, other.data)


@pytest.mark.parametrize("kind", ["other", "propellor", "cartesian"])
@pytest.mark.parametrize("counter", ["segment", "repetition"])
@pytest.mark.parametrize("shot", ["blade", "auto"])
def test_blades_without_angles_are_refused(kind, counter, shot):
    with pytest.raises(Refusal, match="angle_step_deg"):
        accumulated(written(Protocol(), Dialect(units="absent", kind=kind, counter=counter)), shot=shot)


@pytest.mark.parametrize(
    ("way", "given_settings"),
    [
        ({"units": "absent", "counter": "set"}, {"angle_step_deg": 22.5, "blade_counter": "set"}),
        ({"units": "absent", "first_line": 3}, {"angle_step_deg": -22.5, "angle_sign": -1}),
        ({"units": "absent", "counter": None, "loops": SLICES_INNERMOST}, {"angle_step_deg": 22.5}),
        ({"turning_trajectory": False}, {"angle_step_deg": 22.5}),
        ({"conjugated": True}, {"fourier_sign": 1}),
        ({"shift_applied": False}, {"shift_applied": False}),
        ({"units": "cycles"}, {"trajectory_scale": 5}),
    ],
    ids=str,
)
def test_settings_tell_what_a_file_cannot(way, given_settings, plain):
    messages = written(Protocol(oblique=True), Dialect(**way))
    assert_same_shots(accumulated(messages, **given_settings), plain)


def test_the_first_angle_turns_all_blades():
    messages = accumulated(
        written(Protocol(), Dialect(units="absent")), angle_step_deg=22.5, first_angle_deg=9
    )
    assert np.rad2deg([shot.blade.angle for shot in shots_in(messages)[:2]]) == pytest.approx([9, 31.5])


def test_angles_are_not_taken_twice():
    with pytest.raises(Refusal, match="holds angles already"):
        accumulated(written(Protocol()), angle_step_deg=22.5)


def test_the_slice_counter_may_count_blades():
    protocol = Protocol(slices=1)
    assert_faithful(accumulated(written(protocol, Dialect(counter="slice"))), protocol)


def test_contrasts_with_angles_of_their_own_stay_images():
    protocol = Protocol(slices=1, shots=16)
    items = readouts(protocol, Dialect())
    for head, _, _ in items:
        head["idx"]["segment"], head["idx"]["contrast"] = divmod(head["idx"]["segment"], 2)
    shots = shots_in(accumulated(stream(header(replace(protocol, shots=8, contrasts=2), Dialect()), items)))
    assert [shot.key.contrast for shot in shots] == [0] * 8 + [1] * 8


def test_each_encoding_has_its_own_layout():
    small, large = Protocol(slices=1), Protocol(slices=1, matrix=48, lines=12)
    second = readouts(large, Dialect(units="cycles"))
    for head, _, _ in second:
        head["encoding_space_ref"] = 1
    one, other = header(small, Dialect()).xml, header(large, Dialect()).xml
    both = Header(one.removesuffix(b"</ismrmrdHeader>") + other[other.index(b"<encoding>") :])
    messages = accumulated(stream(both, readouts(small, Dialect()) + second))
    assert_faithful(messages, small, whole=False)
    assert {(shot.key.encoding, shot.view.grid.shape[0]) for shot in shots_in(messages)} == {(0, 32), (1, 48)}


def test_samples_between_the_raster_points_keep_their_place(monkeypatch):
    """As when both ends of a readout, and of a blade, are sampled."""
    monkeypatch.setattr(Protocol, "along", (np.arange(64) - 31.5) / 2)
    paths = Protocol.paths
    monkeypatch.setattr(
        Protocol,
        "paths",
        lambda self: paths(self) + 0.5j / 200 * np.exp(1j * self.step * np.arange(8))[:, None, None],
    )
    messages = accumulated(written(Protocol(), Dialect(units="peak")))
    assert_faithful(messages, Protocol())
    assert shots_in(messages)[3].data.shape == (2, 8, 64)


def test_zeros_that_pad_an_echo_are_not_measurements():
    protocol = Protocol(noise=1)
    messages = written(protocol)
    for run in messages[2:]:
        run.data[..., :16] = 0
    assert_faithful(accumulated(messages), replace(protocol, echo_start=0.25))


def test_a_header_that_disagrees_with_the_blades_is_refused():
    items = readouts(Protocol(phase_oversampling=1.4, step_deg=10), Dialect(units="peak"))
    with pytest.raises(Refusal, match="trajectory_scale"):
        accumulated(stream(header(Protocol(), Dialect()), items))


def test_counters_that_miss_the_echo_are_refused():
    protocol, dialect = Protocol(lines=16, shots=4), Dialect(**AXES)
    items = readouts(protocol, dialect)
    for head, _, _ in items:
        head["idx"][LINE] = (head["idx"][LINE] + 8) % 16
    with pytest.raises(Refusal, match="echo lies 8 lines"):
        accumulated(stream(header(protocol, dialect), items))
