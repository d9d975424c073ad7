"""Readouts that come after the header's limits have ended their image still reach an image."""

from dataclasses import replace

import numpy as np
import pytest

from mocostream.core import limits
from mocostream.gadgets.messages import EndOfImage, LateReadouts, Shot
from support.dialects import Dialect, Protocol, header, readouts, stream
from support.sorted_shots import accumulated, notices_in

BLADES = Protocol()
CARTESIAN = Protocol(sampling="cartesian", shots=1, matrix=72, oversampling=1)


def latest_shots(messages):
    images, growing = {}, {}
    for message in messages:
        if isinstance(message, Shot):
            assert message.index == len(growing.setdefault(message.key, []))
            growing[message.key].append(message)
        elif isinstance(message, EndOfImage):
            images[message.key] = growing.pop(message.key)
    return [shot for key in sorted(images) for shot in images[key]]


def assert_nothing_lost(messages):
    eager = accumulated(messages, shot="auto")
    patient = accumulated(messages, shot="auto", wait_for_end=True)
    for shot, wanted in zip(latest_shots(eager), latest_shots(patient), strict=True):
        np.testing.assert_array_equal(shot.data, wanted.data)
    assert any("replaces the first" in text for text in notices_in(eager))
    return eager


@pytest.mark.parametrize("protocol", [BLADES, CARTESIAN])
@pytest.mark.parametrize("run", [1, 64])
def test_an_image_from_all_the_data_follows_the_first(protocol, run):
    items = readouts(replace(protocol, averages=2, noise=1), Dialect())
    assert_nothing_lost(stream(header(protocol, Dialect()), items, run))


def test_limits_that_have_proved_wrong_end_no_further_image():
    dialect = Dialect(loops=("repetition", "slice", "average", "shot", "contrast", "partition", "line"))
    protocol = replace(BLADES, slices=3)
    messages = assert_nothing_lost(
        stream(header(replace(protocol, shots=6), dialect), readouts(protocol, dialect))
    )
    assert [message.key.slice for message in messages if isinstance(message, EndOfImage)] == [0, 1, 2, 0]


@pytest.mark.parametrize("place", [80, 127])
def test_a_line_that_is_measured_again_later_joins_its_blade(place):
    items = readouts(BLADES, Dialect())
    items.insert(place, items.pop(20))
    shots = latest_shots(accumulated(stream(header(BLADES, Dialect()), items)))
    assert sum(shot.measured.sum() for shot in shots) == 128 * 64


def test_a_source_that_can_be_read_again_hears_of_it_at_once():
    scan = header(replace(BLADES, shots=6), Dialect())
    scan.rereadable = True
    kinds = [type(message) for message in accumulated(stream(scan, readouts(BLADES, Dialect()), 1))]
    assert kinds[kinds.index(LateReadouts) - 1] is EndOfImage


def test_without_room_for_a_copy_the_loss_is_named(monkeypatch):
    monkeypatch.setattr(limits, "JOURNAL_BYTES", 1000)
    messages = stream(header(replace(BLADES, shots=6), Dialect()), readouts(BLADES, Dialect()))
    (notice,) = notices_in(accumulated(messages))
    assert "32 readouts" in notice and "wait_for_end" in notice
