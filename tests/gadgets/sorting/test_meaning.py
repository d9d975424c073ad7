"""What the header says the samples mean is honoured or refused, and is checked against the samples."""

from dataclasses import replace

import numpy as np
import pytest

from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Header
from mocostream.gadgets.mrd.records import LINE, PARTITION, Flag
from support.clinical_readouts import head_readouts, received, sort
from support.dialects import Dialect, Protocol, flagged_readout, header, readouts, stream
from support.sorted_shots import accumulated, assert_faithful, notices_in, shots_in

SIEMENS_EPI = "<identifier>ConventionalEPI</identifier>"
SMALL = Protocol(slices=1)
BLADES = Protocol(matrix=64, lines=14, slices=1, coils=4, noise=0.3)
CARTESIAN = replace(BLADES, sampling="cartesian", shots=1)
RADIAL = replace(BLADES, sampling="radial", shots=1, lines=100)
COUNTED, AXES = Dialect(units="absent"), Dialect(units="absent", turning_axes=True)


def edited(protocol, dialect, *changes):
    xml = header(protocol, dialect).xml.decode()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in xml
        xml = xml.replace(old, new, 1)
    return Header(xml.encode())


def after_encoding(text):
    return "</encoding>", f"</encoding>{text}"


def imaging(items):
    return [item for item in items if not int(item[0]["flags"]) & Flag.NOISE]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (("<accel", "<multiband><multiband_factor>2</multiband_factor></multiband><accel"), "multiband"),
        (
            (
                "<parallel",
                f"<trajectoryDescription>{SIEMENS_EPI}</trajectoryDescription><parallel",
            ),
            "echo-planar",
        ),
        (
            after_encoding("<sequenceParameters><sequence_type>EPI</sequence_type></sequenceParameters>"),
            "EPI",
        ),
        (("<x>400.0</x><y>200.0</y>", "<x>0.4</x><y>0.2</y>"), "in metres"),
        (("<x>32</x><y>32</y>", "<x>2048</x><y>2048</y>"), "limit of interpolation"),
    ],
)
def test_a_header_that_no_chain_can_honour_is_refused(changes, words):
    with pytest.raises(Refusal, match=words):
        accumulated(stream(edited(SMALL, Dialect(), *changes), readouts(SMALL, Dialect())))


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("channel_mask", 6, "channel_mask"),
        ("read_dir", (0, 0, 1), "different planes"),
        ("patient_table_position", (0, 0, 40), "table moves"),
        ("flags", 1 << 52, "compressed"),
    ],
)
def test_readouts_that_change_their_meaning_are_refused(field, value, words):
    items = readouts(SMALL, Dialect())
    for head, _, _ in items:
        head["channel_mask"] = 3
    items[30][0][field], items[30][0]["slice_dir"] = value, (1, 0, 0)
    with pytest.raises(Refusal, match=words):
        accumulated(stream(header(SMALL, Dialect()), items))


def test_reversed_phase_correction_readouts_betray_an_echo_planar_scan():
    items = [flagged_readout(np.ones((2, 64)), Flag.PHASE_CORRECTION | Flag.REVERSE)]
    with pytest.raises(Refusal, match="echo-planar"):
        sort(items + readouts(SMALL, Dialect()), SMALL)


@pytest.mark.parametrize("shot", ["auto", "continuous"])
def test_a_few_readouts_cannot_demand_a_huge_volume(shot):
    protocol = replace(SMALL, sampling="cartesian", shots=1, partitions=2)
    scan = edited(protocol, COUNTED, *("<y>32</y><z>2</z>", "<y>512</y><z>512</z>") * 2)
    with pytest.raises(Refusal, match="from only 4096 samples"):
        accumulated(stream(scan, readouts(protocol, COUNTED)), shot=shot)


@pytest.mark.parametrize("protocol", [SMALL, replace(SMALL, sampling="cartesian", shots=1)])
@pytest.mark.parametrize("name", ["average", "segment", "user_3"])
def test_each_diffusion_weighting_is_an_image(protocol, name):
    dialect = Dialect(counter="user_0")
    weighted = [(head, 0.5 * data, k) for head, data, k in readouts(protocol, dialect)]
    items = readouts(protocol, dialect) + weighted
    for number, (head, _, _) in enumerate(items):
        head["idx"]["segment"] = 0
        (head["idx"]["user"][3:4] if name == "user_3" else head["idx"][name])[...] = number >= len(weighted)
    stated = f"<sequenceParameters><diffusionDimension>{name}</diffusionDimension></sequenceParameters>"
    messages = accumulated(stream(edited(protocol, dialect, *after_encoding(stated)), items), shot="auto")
    assert [shot.key.set for shot in shots_in(messages)] == [0] * protocol.shots + [1] * protocol.shots
    first, second = np.split(received(messages), 2, 1)
    np.testing.assert_allclose(second, first / 2)


@pytest.mark.parametrize("phase", [0, 0.4, 2.9])
@pytest.mark.parametrize(
    ("protocol", "lines"),
    [
        (CARTESIAN, "same"),
        (CARTESIAN, "unnumbered"),
        (CARTESIAN, 2),
        (CARTESIAN, 3),
        (RADIAL, "same"),
        (RADIAL, 2),
    ],
)
def test_averages_are_brought_into_phase(protocol, lines, phase):
    protocol = replace(protocol, averages=2 if isinstance(lines, str) else 1)
    items = head_readouts(protocol)
    clean = received(sort(items, protocol, wait_for_end=True))
    for head, data, _ in imaging(items):
        average = head["idx"]["average"] if isinstance(lines, str) else head["idx"][LINE] % lines
        data *= np.exp(1j * phase * average)
        head["idx"]["average"] = average * (lines != "unnumbered")
    found = received(sort(items, protocol, wait_for_end=True))
    assert np.linalg.norm(found - clean) < (0.02 if phase else 1e-9) * np.linalg.norm(clean)


def test_an_average_with_a_phase_ramp_is_matched_to_the_first():
    protocol = replace(CARTESIAN, averages=2)
    items = head_readouts(protocol)
    for _, data, _ in items[-64:]:
        data[:] = np.roll(data, 3, 1)
    first, second = np.split(received(sort(items, protocol)), 2, 1)
    assert np.linalg.norm(second - first) < 0.05 * np.linalg.norm(first)


@pytest.mark.parametrize("protocol", [BLADES, CARTESIAN, RADIAL], ids=lambda each: each.sampling)
@pytest.mark.parametrize(("decay", "times"), [(0.8, ""), (1, "<TE>2</TE><TE>4</TE>")])
def test_echoes_without_their_counter_are_refused(protocol, decay, times):
    items = [
        (head, data * gain, k) for head, data, k in imaging(head_readouts(protocol)) for gain in (1, decay)
    ]
    scan = edited(protocol, Dialect(), *after_encoding(f"<sequenceParameters>{times}</sequenceParameters>"))
    with pytest.raises(Refusal, match="counter contrast"):
        accumulated(stream(scan, items), shot="auto")


@pytest.mark.parametrize(("protocol", "dialect"), [(CARTESIAN, COUNTED), (BLADES, AXES)])
@pytest.mark.parametrize("counter", [LINE, "contrast"])
def test_reversed_echoes_without_their_flag_are_refused(protocol, dialect, counter):
    protocol = replace(protocol, contrasts=2)
    items = head_readouts(protocol, dialect)
    assert not notices_in(sort(items, protocol, dialect))
    items = [(head, data[:, :: 1 - 2 * (int(head["idx"][counter]) % 2)], k) for head, data, k in items]
    with pytest.raises(Refusal, match="reversed without the flag"):
        sort(items, protocol, dialect)


def test_reversed_lines_of_a_symmetric_object_show_by_their_ghost():
    protocol = replace(CARTESIAN, coils=1, noise=0)
    k = protocol.paths()[0]
    echoes = np.sinc(120 * k.real) * np.sinc(150 * k.imag)
    echoes[1::2] = echoes[1::2, ::-1]
    items = [
        (head, echo[None], path)
        for (head, _, path), echo in zip(readouts(protocol, COUNTED), echoes, strict=True)
    ]
    with pytest.raises(Refusal, match="reversed without the flag"):
        sort(items, protocol, COUNTED)


@pytest.mark.parametrize("protocol", [replace(BLADES, lines=16, shots=4), replace(RADIAL, lines=64)])
def test_blades_and_spokes_under_a_cartesian_header_are_refused(protocol):
    dialect = Dialect(units="absent", kind="cartesian", counter=None, line_counter="running")
    with pytest.raises(Refusal, match="angle_step_deg"):
        sort(head_readouts(protocol, dialect), protocol, dialect)


@pytest.mark.parametrize("limits", ["right", "none"])
@pytest.mark.parametrize(("protocol", "step"), [(BLADES, 22.5), (RADIAL, 111.246)])
def test_a_line_counter_that_runs_on_takes_the_angle_step(protocol, step, limits):
    dialect = Dialect(units="absent", kind="other", counter=None, line_counter="running", limits=limits)
    items = head_readouts(protocol, dialect)
    for head, _, _ in items:
        head["idx"]["segment"] = 0
    found = shots_in(sort(items, protocol, dialect, angle_step_deg=step))
    for shot, wanted in zip(found, shots_in(sort(head_readouts(protocol), protocol)), strict=True):
        np.testing.assert_allclose(shot.k, wanted.k, atol=1e-5)


@pytest.mark.parametrize(
    ("protocol", "dialect"),
    [(replace(BLADES, skip=2), AXES), (replace(BLADES, skip=3), AXES), (replace(CARTESIAN, skip=2), COUNTED)],
)
def test_a_header_that_hides_skipped_lines_is_refused_until_it_is_told(protocol, dialect):
    dialect = replace(dialect, line_counter="rank")
    scan = edited(protocol, dialect, f"step_1>{protocol.skip}<", "step_1>1<")
    messages = stream(scan, head_readouts(protocol, dialect))
    with pytest.raises(Refusal, match="line_step"):
        accumulated(messages, shot="auto")
    told = shots_in(accumulated(messages, shot="auto", line_step=protocol.skip))
    np.testing.assert_allclose(told[-1].k, shots_in(sort(head_readouts(protocol), protocol))[-1].k, atol=1e-5)


@pytest.mark.parametrize(
    ("protocol", "dialect"),
    [(BLADES, AXES), (BLADES, Dialect()), (CARTESIAN, COUNTED), (RADIAL, COUNTED), (RADIAL, Dialect())],
)
def test_an_interpolated_header_without_oversampling_is_refused_until_it_is_told(protocol, dialect):
    dialect = replace(dialect, header_oversampling="none")
    settings = {"angle_step_deg": 111.246} if (protocol, dialect.units) == (RADIAL, "absent") else {}
    scan = edited(protocol, dialect, "<x>64</x><y>64</y>", "<x>128</x><y>128</y>")
    messages = stream(scan, head_readouts(protocol, dialect))
    with pytest.raises(Refusal, match="readout_oversampling"):
        accumulated(messages, shot="auto", **settings)
    told = shots_in(accumulated(messages, shot="auto", readout_oversampling=2, **settings))
    np.testing.assert_allclose(told[-1].k, shots_in(sort(head_readouts(protocol), protocol))[-1].k, atol=1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        ("<z>1</z>", "<z>2</z>") * 2,
        ("<x>64</x><y>32</y>", "<x>64</x><y>16</y>"),
        ("<x>64</x><y>32</y>", "<x>64</x><y>16</y>", "<maximum>31</maximum>", "<maximum>0</maximum>"),
    ],
    ids=["two partitions", "small matrix", "small matrix without limits"],
)
def test_a_2d_scan_under_a_careless_header_is_sorted_rightly(changes):
    protocol = replace(SMALL, sampling="cartesian", shots=1)
    messages = accumulated(
        stream(edited(protocol, COUNTED, *changes), readouts(protocol, COUNTED)), shot="auto"
    )
    assert_faithful(messages, protocol)
    assert shots_in(messages)[0].view.grid.shape == (32, 32)


def test_partitions_under_a_2d_header_are_refused():
    protocol = replace(SMALL, sampling="cartesian", shots=1)
    with pytest.raises(Refusal, match=PARTITION):
        sort(readouts(replace(protocol, partitions=4), COUNTED), protocol, COUNTED)


def test_one_motion_state_is_refused_with_the_right_chains():
    with pytest.raises(Refusal, match=r"only one motion state.*free_breathing.*sense"):
        sort(head_readouts(RADIAL), RADIAL, shot="state")


def test_states_that_the_header_does_not_promise_are_waited_for():
    protocol, dialect = replace(RADIAL, shots=3, lines=80), Dialect(counter="phase")
    messages = stream(header(replace(protocol, shots=1), dialect), readouts(protocol, dialect))
    assert [shot.expected for shot in shots_in(accumulated(messages, shot="state"))] == [3, 3, 3]


def test_the_header_may_state_what_the_user_has_not():
    stated = "<userParameterLong><name>mocostream.fourier_sign</name><value>1</value></userParameterLong>"
    scan = edited(SMALL, Dialect(), *after_encoding(f"<userParameters>{stated}</userParameters>"))
    assert_faithful(accumulated(stream(scan, readouts(SMALL, Dialect(conjugated=True)))), SMALL)
    assert_faithful(accumulated(stream(scan, readouts(SMALL, Dialect())), fourier_sign=-1), SMALL)
