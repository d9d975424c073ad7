"""Scans that are not blades."""

from dataclasses import replace

import numpy as np
import pytest

from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Key
from mocostream.gadgets.mrd.records import LINE
from support import dialects
from support.dialects import Dialect, Protocol, written
from support.sorted_shots import accumulated, assert_faithful, notices_in, shots_in

CARTESIAN = Protocol(sampling="cartesian", shots=1, slices=1)
RADIAL = Protocol(sampling="radial", shots=1, lines=21, slices=1)
SPIRAL = Protocol(sampling="spiral", shots=1, oversampling=1, slices=1)
COUNTED = {"units": "absent"}


@pytest.mark.parametrize(
    ("protocol", "way"),
    [
        (CARTESIAN, COUNTED),
        (CARTESIAN, {"units": "per metre", "third": "kz"}),
        (CARTESIAN, {"units": "encoded cycles", "line_counter": "zero", "kind": "other"}),
        (CARTESIAN, {**COUNTED, "reversal": "flagged", "discard": (2, 3), "extras": True}),
        (CARTESIAN, {**COUNTED, "header_oversampling": "none", "limits": "none", "loops": ("random",)}),
        (replace(CARTESIAN, echo_start=0.25, skip=2, calibration=8), COUNTED),
        (replace(CARTESIAN, averages=2, contrasts=2, slices=2, repetitions=2), COUNTED),
        (replace(CARTESIAN, partitions=6), COUNTED),
        (replace(CARTESIAN, partitions=6), {"units": "cycles", "third": "kz"}),
        *((RADIAL, {"units": units}) for units in ("half", "peak", "encoded cycles", "radians")),
        (RADIAL, {"header_oversampling": "none", "kind": "cartesian", "third": "weights"}),
        (replace(RADIAL, shots=3, lines=7, averages=2), {"last_flags": "shot"}),
        (replace(RADIAL, shots=3, lines=7), {"limits": "placeholders"}),
        (replace(RADIAL, echo_start=0.5), {"units": "per metre"}),
        *((replace(RADIAL, partitions=4), {"third": third}) for third in ("none", "kz", "weights")),
        *((SPIRAL, {"units": units}) for units in ("half", "cycles", "radians", "per metre")),
    ],
)
def test_every_sample_keeps_its_place(protocol, way):
    messages = accumulated(written(protocol, Dialect(**way)), shot="auto")
    assert_faithful(messages, protocol)
    for shot in shots_in(messages):
        assert (shot.index, shot.expected, shot.blade) == (0, 1, None)
        assert shot.view.grid == shot.view.output


def test_spokes_without_a_trajectory_need_their_angle():
    messages = written(RADIAL, Dialect(**COUNTED, counter=None))
    with pytest.raises(Refusal, match="angle_step_deg"):
        accumulated(messages, shot="auto")
    assert_faithful(accumulated(messages, shot="auto", angle_step_deg=111.246), RADIAL)


@pytest.mark.parametrize("protocol", [CARTESIAN, RADIAL, Protocol(slices=1)])
def test_the_phase_counter_gives_states(protocol):
    protocol = replace(protocol, shots=3)
    messages = accumulated(written(protocol, Dialect(counter="phase", loops=("random",))), shot="state")
    assert_faithful(messages, protocol)
    for state, shot in enumerate(shots_in(messages)):
        assert (shot.key, shot.expected) == (Key(), 3)
        assert np.sort(shot.k[:, 0] @ (1, 0.37)) == pytest.approx(
            np.sort(protocol.paths()[state, :, 0].real + 0.37 * protocol.paths()[state, :, 0].imag), abs=1e-6
        )


def test_the_grid_grows_to_hold_tissue_that_oversampled_spokes_see(monkeypatch):
    monkeypatch.setattr(dialects, "BLOBS", [*dialects.BLOBS, ((125, 0, 0), 7, 3.0)])
    (shot,) = shots_in(accumulated(written(RADIAL), shot="auto"))
    assert shot.view.grid.fov_mm == pytest.approx((300, 300))
    assert shot.view.grid.spacing_mm == pytest.approx(shot.view.output.spacing_mm)


def test_blades_with_uneven_lines_are_just_a_trajectory(monkeypatch):
    monkeypatch.setattr(Protocol, "across", np.array([-5.3, -3.4, -2, -1, 0, 1, 2, 3.4]))
    messages = written(Protocol(slices=1))
    with pytest.raises(Refusal, match="even raster"):
        accumulated(messages)
    assert_faithful(accumulated(messages, shot="auto"), Protocol(slices=1))


def test_an_unknown_unit_of_a_curved_trajectory_is_refused_until_it_is_given():
    items = [(head, data, 37 * k) for head, data, k in dialects.readouts(SPIRAL, Dialect(units="cycles"))]
    messages = dialects.stream(dialects.header(SPIRAL, Dialect()), items)
    with pytest.raises(Refusal, match="trajectory_scale"):
        accumulated(messages, shot="auto")
    assert_faithful(accumulated(messages, shot="auto", trajectory_scale=5 / 37), SPIRAL)


def test_echo_planar_data_are_refused():
    with pytest.raises(Refusal, match="echo-planar"):
        accumulated(written(CARTESIAN, Dialect(**COUNTED, kind="epi")), shot="auto")


def test_partial_fourier_lines_are_placed_by_the_header():
    items = [item for item in dialects.readouts(CARTESIAN, Dialect(**COUNTED)) if item[0]["idx"][LINE] >= 8]
    for head, _, _ in items:
        head["idx"][LINE] -= 8
    scan = dialects.header(CARTESIAN, Dialect())
    limit = scan.root.find(".//encodingLimits/kspace_encoding_step_1")
    limit.find("maximum").text, limit.find("center").text = "23", "8"
    messages = accumulated(dialects.stream(scan, items), shot="auto")
    assert_faithful(messages, CARTESIAN, whole=False)
    assert not notices_in(messages)
