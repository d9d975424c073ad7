"""When blades and ends of images leave, counted in readouts."""

import weakref

import pytest

from mocostream.gadgets.messages import EndOfImage, Shot
from mocostream.gadgets.prepare.accumulate_shots import AccumulateShots
from support.dialects import Dialect, Protocol, header, readouts, stream, written
from support.sorted_shots import shots_in

SLICES_OUTERMOST = ("repetition", "slice", "average", "shot", "contrast", "partition", "line")


def departures(messages, kind, **settings):
    """For each message of `kind`, how many readouts had been read when it left; None after the end."""
    taken = -1

    def source():
        nonlocal taken
        for message in messages:
            taken += 1
            yield message
        taken = None

    return [taken for message in AccumulateShots(**settings)(source()) if isinstance(message, kind)]


@pytest.mark.parametrize(
    "way",
    [
        {},
        {"last_flags": "none", "first_line": 5},
        {"last_flags": "shot", "counter": "repetition"},
        {"units": "absent", "turning_axes": True},
    ],
    ids=str,
)
def test_a_blade_leaves_with_its_last_line_once_a_second_direction_has_shown(way):
    messages = written(Protocol(slices=1), Dialect(**way), run=1)
    assert departures(messages, Shot) == [9, *range(16, 65, 8)]
    assert departures(messages, EndOfImage) == [64]
    assert {shot.expected for shot in shots_in(AccumulateShots()(iter(messages)))} == {8}


def test_a_running_line_counter_tells_the_number_of_blades():
    messages = written(
        Protocol(slices=1), Dialect(counter=None, line_counter="running", last_flags="none"), 1
    )
    assert departures(messages, Shot) == [17, 17, *range(24, 65, 8)]
    assert departures(messages, EndOfImage) == [64]


@pytest.mark.parametrize(
    ("flags", "ends"), [("image", [64, 128, 192]), ("shot", [128, 192, None]), ("none", [128, 192, None])]
)
def test_without_limits_a_flag_or_the_next_image_ends_an_image(flags, ends):
    messages = written(
        Protocol(slices=3), Dialect(limits="none", last_flags=flags, loops=SLICES_OUTERMOST), 1
    )
    assert departures(messages, EndOfImage) == ends


def test_a_lost_line_holds_its_blade_up_for_one_blade_only():
    protocol = Protocol(slices=1)
    items = readouts(protocol, Dialect())
    del items[20]
    messages = stream(header(protocol, Dialect()), items, 1)
    assert departures(messages, Shot) == [9, 16, 31, 31, 39, 47, 55, 63]
    assert departures(messages, EndOfImage) == [63]


@pytest.mark.parametrize("skip", [1, 2])
def test_a_cartesian_slice_ends_with_its_last_line(skip):
    protocol = Protocol(sampling="cartesian", matrix=128, shots=1, skip=skip, calibration=12, oversampling=1)
    lines = len(protocol.across)
    ends = departures(written(protocol, Dialect(units="absent"), 1), EndOfImage, shot="auto")
    assert ends == [lines, 2 * lines]


@pytest.mark.parametrize("sampling", ["blades", "radial"])
def test_the_readouts_of_finished_images_are_let_go(sampling):
    protocol = Protocol(sampling=sampling, slices=8, shots=16, lines=8)
    pending, read = written(protocol, Dialect(loops=SLICES_OUTERMOST), 16), []

    def source():
        yield pending.pop(0)
        while pending:
            read.append(weakref.ref(pending[0].data))
            yield pending.pop(0)

    held = [sum(run() is not None for run in read) for _ in AccumulateShots(shot="auto")(source())]
    assert max(held[len(held) // 3 :]) <= 10 < len(read) / 6
