"""Continuous scans go on in order of time, with their waveforms and navigators."""

from dataclasses import replace

import numpy as np
import pytest

from mocostream.gadgets.messages import Header, Key, Shot
from mocostream.gadgets.mrd.records import LINE, Flag
from mocostream.gadgets.mrd.waveforms import WAVEFORM_HEAD, Waveform
from mocostream.gadgets.prepare.accumulate_shots import AccumulateShots
from support.dialects import Dialect, Protocol, flagged_readout, header, readouts, stream, written
from support.sorted_shots import accumulated, assert_faithful, shots_in

SPOKES = Protocol(sampling="radial", matrix=16, shots=10, lines=60, slices=1, coils=1)
STACK = replace(SPOKES, shots=1, lines=20, partitions=72)
PARTITIONS_INNERMOST = ("repetition", "average", "shot", "slice", "contrast", "line", "partition")


@pytest.mark.parametrize(
    ("protocol", "way", "settings", "sizes"),
    [
        (SPOKES, {"counter": "repetition"}, {}, [256, 256, 88]),
        (SPOKES, {"counter": "phase", "units": "absent"}, {"angle_step_deg": 111.246}, [256, 256, 88]),
        (SPOKES, {"line_counter": "zero", "units": "absent"}, {"angle_step_deg": 111.246}, [256, 256, 88]),
        (STACK, {"loops": PARTITIONS_INNERMOST}, {}, [576, 576, 288]),
        (
            STACK,
            {"loops": PARTITIONS_INNERMOST, "units": "absent"},
            {"angle_step_deg": 111.246},
            [576, 576, 288],
        ),
        (replace(SPOKES, sampling="cartesian", shots=3, partitions=8), {"units": "absent"}, {}, [256, 128]),
    ],
)
def test_readouts_go_on_in_chunks_in_their_order(protocol, way, settings, sizes):
    messages = accumulated(written(protocol, Dialect(**way)), shot="continuous", **settings)
    assert_faithful(messages, protocol)
    shots = shots_in(messages)
    assert [(shot.key, len(shot.k)) for shot in shots] == [(Key(), size) for size in sizes]
    assert np.concatenate([shot.timing.order for shot in shots]).tolist() == list(range(sum(sizes)))
    assert shots[0].kind.name == ("LINES" if protocol.sampling == "cartesian" else "SPOKES")
    assert shots[0].view.grid == shots[0].view.output


def test_evenly_spread_spokes_start_over_in_each_frame():
    protocol, dialect = replace(SPOKES, shots=1, step_deg=3, averages=2), Dialect(units="absent")
    assert_faithful(accumulated(written(protocol, dialect), shot="continuous", angle_step_deg=3), protocol)


def test_a_chunk_leaves_while_the_scan_runs():
    pending = iter(written(SPOKES, run=1))
    next(message for message in AccumulateShots(shot="continuous")(pending) if isinstance(message, Shot))
    assert len(list(pending)) == 600 - 257


@pytest.mark.parametrize("run", [1, 50])
def test_waveforms_navigators_and_triggers_ride_on_the_shots(run):
    items = []
    for number, item in enumerate(readouts(SPOKES, Dialect())):
        item[0]["acquisition_time_stamp"], item[0]["physiology_time_stamp"] = 1000 + 2 * number, number % 7
        items.append(item)
        if number % 100 == 99:
            items.append(flagged_readout(np.full((1, 32), number), Flag.NAVIGATOR))
            items[-1][0]["acquisition_time_stamp"] = 1001 + 2 * number
    messages = stream(header(SPOKES, Dialect()), items, run)
    for place, stamp in ((1, 600), (len(messages) + 1, 2000)):
        head = np.zeros((), WAVEFORM_HEAD)
        head["time_stamp"], head["sample_time_us"], head["waveform_id"] = stamp, 20_000, 2
        messages.insert(place, Waveform(head, np.arange(6, dtype=np.uint32).reshape(2, 3)))

    shots = shots_in(accumulated(messages, shot="continuous"))
    traces = [{trace.kind: trace for trace in shot.timing.traces} for shot in shots]
    assert [each["navigator"].values[:, 0, 0].tolist() for each in traces] == [
        [99, 199],
        [299, 399, 499],
        [599],
    ]
    np.testing.assert_allclose(traces[0]["navigator"].seconds, [0.4975, 0.9975])
    np.testing.assert_allclose(traces[0]["respiration"].seconds, [-1, -0.98, -0.96])
    assert "respiration" not in traces[1]
    assert traces[2]["respiration"].values.tolist() == [[0, 3], [1, 4], [2, 5]]
    np.testing.assert_allclose(shots[0].timing.since_trigger_s, np.arange(256) % 7 * 0.0025)


def test_without_stamps_the_repetition_time_tells():
    parameters = b"</encoding><sequenceParameters><TR>4</TR></sequenceParameters>"
    timed = Header(header(SPOKES, Dialect()).xml.replace(b"</encoding>", parameters))
    items = readouts(SPOKES, Dialect())
    assert items[70][0]["idx"][LINE] == 10
    shot = shots_in(accumulated(stream(timed, items), shot="continuous"))[1]
    np.testing.assert_allclose(shot.timing.seconds, 0.004 * np.arange(256, 512))
