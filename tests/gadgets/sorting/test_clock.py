"""Each line of a shot says when it was taken."""

import numpy as np
import pytest

from mocostream.gadgets.messages import Header
from mocostream.gadgets.mrd.records import TICKS_PER_DAY
from support.dialects import Dialect, Protocol, header, readouts, stream
from support.sorted_shots import accumulated, shots_in

STAMPS = {
    "ticks": lambda number: 14_000_000 + 4 * number,
    "over midnight": lambda number: (TICKS_PER_DAY - 90 + 4 * number) % TICKS_PER_DAY,
    "microseconds": lambda number: (2**32 - 300_000 + 10_000 * number) % 2**32,
}


def stamped(protocol, dialect, stamp):
    items = readouts(protocol, dialect)
    for number, (head, _, _) in enumerate(item for item in items if item[0]["read_dir"].any()):
        head["acquisition_time_stamp"] = stamp(number)
    return items


@pytest.mark.parametrize("run", [1, 13])
@pytest.mark.parametrize("stamps", STAMPS)
def test_the_lines_of_blades_keep_their_times_wherever_they_lie(stamps, run):
    protocol, dialect = Protocol(skip=2, noise=0.1), Dialect(first_line=3, extras=True)
    items = stamped(protocol, dialect, STAMPS[stamps])
    for shot in shots_in(accumulated(stream(header(protocol, dialect), items, run))):
        order = 16 * shot.index + 8 * shot.key.slice + np.roll(np.arange(8), 3)
        np.testing.assert_array_equal(shot.timing.order[::2], order)
        np.testing.assert_allclose(shot.timing.seconds[::2], 0.01 * order)
        assert (shot.timing.order[1::2] == -1).all() and np.isnan(shot.timing.seconds[1::2]).all()
        assert shot.timing.readout_s == pytest.approx(64 * 5e-6)
        assert shot.view.slices == 2


@pytest.mark.parametrize("sampling", ["radial", "cartesian", "spiral"])
def test_other_shots_keep_their_times(sampling):
    protocol = Protocol(sampling=sampling, slices=1, shots=1, lines=24)
    items = stamped(protocol, Dialect(), STAMPS["ticks"])
    (shot,) = shots_in(accumulated(stream(header(protocol, Dialect()), items), shot="auto"))
    np.testing.assert_allclose(shot.timing.seconds, 0.01 * np.arange(len(items)))


def test_stamps_that_are_all_alike_give_an_order_and_no_time():
    items = stamped(Protocol(), Dialect(), lambda _: 7)
    shot = shots_in(accumulated(stream(header(Protocol(), Dialect()), items)))[1]
    assert np.isnan(shot.timing.seconds).all()
    assert shot.timing.order.tolist() == list(range(16, 24))


@pytest.mark.parametrize(("frequency", "field"), [(127_731_000, 0), (127.731, 0), (0, 3)])
def test_the_larmor_frequency_comes_from_the_header(frequency, field):
    xml = header(Protocol(), Dialect()).xml.decode()
    stated = f"<H1resonanceFrequency_Hz>{frequency}</H1resonanceFrequency_Hz>"
    xml = xml.replace("<encoding>", f"<experimentalConditions>{stated}</experimentalConditions><encoding>")
    xml = xml.replace("<receiverCh", f"<systemFieldStrength_T>{field}</systemFieldStrength_T><receiverCh")
    messages = accumulated(stream(Header(xml.encode()), readouts(Protocol(), Dialect())))
    assert shots_in(messages)[0].view.larmor_hz == pytest.approx(127_731_000)
