from dataclasses import replace

import numpy as np
import pytest

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import EndOfImage, Header, Key, Notice
from support.dialects import Dialect, Protocol, header, readouts, stream, written
from support.sorted_shots import accumulated, assert_faithful, notices_in, shots_in

PROTOCOL = Protocol()
HEADER = header(PROTOCOL, Dialect())
CARTESIAN = Protocol(sampling="cartesian", shots=1, slices=1)


@pytest.fixture
def items():
    return readouts(PROTOCOL, Dialect())


@pytest.mark.parametrize("row", [0, 4, 36, 119])
@pytest.mark.parametrize("damage", ["nan", "inf", "zeros", "empty", "trajectory"])
def test_a_damaged_readout_is_left_out_with_a_notice(items, damage, row):
    head, data, trajectory = items[row]
    if damage in ("nan", "inf"):
        data[1, 5] = float(damage)
    trajectory[7] *= np.nan if damage == "trajectory" else 1
    kept = 0 if damage == "empty" else None
    items[row] = head, (0 * data if damage == "zeros" else data)[:, :kept], trajectory[:kept]
    messages = accumulated(stream(HEADER, items))
    assert_faithful(messages, PROTOCOL, whole=False)
    assert sum(shot.measured.sum() for shot in shots_in(messages)) == 127 * 64
    notices = [message for message in messages if isinstance(message, Notice)]
    assert [notice.key for notice in notices] == [Key(), Key()]
    assert "1 line" in notices[0].text
    assert "not numbers" in notices[1].text
    assert messages.index(notices[1]) < messages.index(EndOfImage(Key()))


@pytest.mark.parametrize("way", ["right", "none"])
def test_blades_keep_their_raster_and_order_when_lines_are_lost(items, way):
    del items[::11]
    messages = accumulated(stream(header(PROTOCOL, Dialect(limits=way)), items))
    assert_faithful(messages, PROTOCOL, whole=False)
    shots = shots_in(messages)
    assert {shot.data.shape for shot in shots} == {(2, 8, 64)}
    assert [shot.blade.angle for shot in shots[:8]] == pytest.approx(np.arange(8) * np.pi / 8, abs=1e-5)
    assert [text.split()[2] for text in sorted(notices_in(messages))] == ["6", "6"]


@pytest.mark.parametrize(("way", "words"), [("right", "only 6 of 8 blades"), ("none", "wedges")])
def test_an_aborted_scan_gives_what_there_is(items, way, words):
    messages = accumulated(stream(header(PROTOCOL, Dialect(limits=way)), items[:-21]))
    assert_faithful(messages, PROTOCOL, whole=False)
    assert [sum(shot.key.slice == z for shot in shots_in(messages)) for z in (0, 1)] == [7, 6]
    assert any(text.startswith("slice 1") and words in text for text in notices_in(messages))
    assert any("left out 1 blade" in text for text in notices_in(messages))


def test_a_missing_slice_is_reported(items):
    messages = accumulated(stream(header(replace(PROTOCOL, slices=3), Dialect()), items))
    assert notices_in(messages) == ["the header promises 3 values of slice, but only 2 came"]


@pytest.mark.parametrize(
    "protocol", [CARTESIAN, replace(CARTESIAN, skip=2), replace(CARTESIAN, sampling="radial")]
)
def test_lost_lines_of_other_scans_are_reported(protocol):
    items = readouts(protocol, Dialect())
    del items[3:5]
    messages = accumulated(stream(header(protocol, Dialect()), items), shot="auto")
    assert notices_in(messages) == ["slice 0: 2 line(s) that the header promises are missing"]


def test_a_slice_that_was_aborted_before_its_centre_has_no_image():
    protocol = replace(CARTESIAN, slices=2)
    messages = accumulated(
        stream(header(protocol, Dialect()), readouts(protocol, Dialect())[:40]), shot="auto"
    )
    assert [shot.key for shot in shots_in(messages)] == [Key()]
    assert notices_in(messages) == ["slice 1 has no image, because too little of it was measured"]


def test_slices_that_share_a_counter_are_not_mixed(items):
    for head, _, _ in items:
        head["idx"]["slice"] = 0
    with pytest.raises(Refusal, match="mm apart"):
        accumulated(stream(HEADER, items))


def test_a_change_of_coils_is_refused(items):
    items[50] = items[50][0], items[50][1][:1], items[50][2]
    with pytest.raises(Refusal, match="from 2 to 1 coils"):
        accumulated(stream(HEADER, items))


def test_a_scan_without_image_data_is_refused(items):
    with pytest.raises(Refusal, match="no usable imaging readouts"):
        accumulated([HEADER])
    with pytest.raises(Refusal, match="only zeros"):
        accumulated(stream(HEADER, [(head, 0 * data, k) for head, data, k in items]))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"<x>32</x>", b"<x>65535</x>", "beyond the limit"),
        (b"<x>32</x><y>32</y><z>1</z>", b"<x>900</x><y>900</y><z>900</z>", "beyond the limit"),
        (b"<x>32</x>", b"<x>many</x>", "reconSpace lacks"),
        (b"<x>400.0</x>", b"<x>0</x>", "encodedSpace lacks"),
        (b"encoding>", b"other>", "describes 0"),
    ],
)
def test_an_unusable_header_is_refused(items, old, new, words):
    with pytest.raises(Refusal, match=words):
        accumulated(stream(Header(HEADER.xml.replace(old, new)), items))


@pytest.mark.parametrize(
    ("limit", "value"), [("COILS", 1), ("SAMPLES", 63), ("SHOTS", 7), ("OPEN_IMAGES", 1)]
)
def test_limits_are_enforced(monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(Refusal, match=f" {value} "):
        accumulated(written(PROTOCOL))


@pytest.mark.parametrize("sampling", ["cartesian", "radial", "spiral"])
def test_the_blade_chains_name_a_chain_for_other_data(sampling):
    with pytest.raises(Refusal, match=f"(?i)are (non-)?(cartesian|{sampling}).*chain sense"):
        accumulated(written(replace(CARTESIAN, sampling=sampling)))


def test_a_trajectory_scale_that_cannot_be_right_is_refused():
    for protocol in (PROTOCOL, replace(CARTESIAN, sampling="radial")):
        with pytest.raises(Refusal, match="trajectory_scale"):
            accumulated(written(protocol), shot="auto", trajectory_scale=1600)
