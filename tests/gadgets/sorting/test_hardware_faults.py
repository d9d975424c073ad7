"""Spikes, failing coils and useless noise scans are mended and named; sound data are left alone."""

from dataclasses import replace

import numpy as np
import pytest

from mocostream.core.faults.spikes import find_spikes, power
from support.clinical_readouts import head_readouts, received, sort
from support.dialects import FOV, Dialect, Protocol, gaussian
from support.sorted_shots import notices_in, shots_in

BLADES = Protocol(matrix=64, lines=14, slices=1, coils=4, noise=0.3)
CARTESIAN = replace(BLADES, sampling="cartesian", shots=1)
RADIAL = replace(BLADES, sampling="radial", shots=1, lines=100)
PLAIN = replace(BLADES, oversampling=1, coils=1)
KINDS = pytest.mark.parametrize("protocol", [BLADES, CARTESIAN, RADIAL], ids=lambda each: each.sampling)
NOISE_READOUTS = 8


def change(items, protocol, **settings):
    """Give the largest change that a fault leaves in a measured sample, and the notices."""
    mended, clean = sort(items, protocol, **settings), sort(head_readouts(protocol), protocol, **settings)
    measured = np.vstack([shot.measured for shot in shots_in(mended)])
    return abs((received(mended) - received(clean)) * measured).max(), " ".join(notices_in(mended))


@KINDS
@pytest.mark.parametrize(
    ("place", "height"),
    [
        (np.s_[:, 100], 2000),
        (np.s_[1, 20], 300),
        (np.s_[2, 0], 1e20),
        (np.s_[:, 30:33], 900j),
        (np.s_[:, 69], 1500),
        (np.s_[0, 64], 1e20),
    ],
    ids=["all coils", "one coil", "huge", "burst", "beside the echo", "huge on the echo"],
)
def test_a_spike_is_mended_and_named(protocol, place, height):
    items = head_readouts(protocol)
    items[NOISE_READOUTS + 33][1][place] += height
    error, notices = change(items, protocol)
    assert "spike" in notices and "coil" not in notices
    assert error < 20


@pytest.mark.parametrize("protocol", [PLAIN, replace(CARTESIAN, noise=0), replace(BLADES, skip=2)])
def test_many_spikes_go_also_from_the_first_readout(protocol):
    items, rng = head_readouts(protocol), np.random.default_rng(3)
    first = NOISE_READOUTS * bool(protocol.noise)
    items[first][1][0, 5] = 1e20
    for row in range(first + 2, len(items), 5):
        items[row][1][:, rng.integers(protocol.oversampling * 20)] += 2000j
    assert change(items, protocol)[0] < 10


def test_a_spike_is_not_taken_for_the_echo_of_a_blade_without_a_trajectory():
    dialect = Dialect(units="absent", turning_axes=True)
    items = head_readouts(BLADES, dialect)
    items[NOISE_READOUTS][1][:, 10] = 1e20
    (notice,) = notices_in(sort(items, BLADES, dialect))
    assert "1 sample(s) with a spike" in notice


@KINDS
@pytest.mark.parametrize("fault", ["drowned", "block of zeros"])
def test_a_ruined_readout_is_left_out(protocol, fault):
    items = head_readouts(protocol)
    data = items[NOISE_READOUTS + 17][1]
    if fault == "drowned":
        data += 500 * gaussian(np.random.default_rng(0), *data.shape)
    else:
        data[1, 100:] = data[2, :20] = 0
    messages = sort(items, protocol)
    assert any(fault in text for text in notices_in(messages))
    assert sum(shot.measured.any(1).sum() for shot in shots_in(messages)) == len(items) - NOISE_READOUTS - 1


def failing(protocol, start, residue):
    items, rng = head_readouts(protocol), np.random.default_rng(1)
    for _, data, _ in items[NOISE_READOUTS + start :]:
        data[1] = residue * gaussian(rng, data.shape[1])
    return items


@pytest.mark.parametrize("residue", [0, 0.3, 30])
@pytest.mark.parametrize("start", [42, 48])
def test_a_coil_that_fails_between_or_within_blades_is_inferred(start, residue):
    mended, clean = sort(failing(BLADES, start, residue), BLADES), sort(head_readouts(BLADES), BLADES)
    assert notices_in(mended) == [
        "slice 0: coil 1 fails during the scan: from shot 3 on it is inferred from the others"
    ]
    assert np.linalg.norm(received(mended) - received(clean)) < 0.03 * np.linalg.norm(received(clean))


@KINDS
@pytest.mark.parametrize("residue", [0, 0.3])
@pytest.mark.parametrize(("share", "words"), [(0, "gives no signal"), (0.5, "fails during the scan")])
def test_a_coil_that_is_dead_or_fails_in_the_first_shot_is_left_out(protocol, share, words, residue):
    mended = sort(failing(protocol, int(share * protocol.paths().shape[1]), residue), protocol)
    assert notices_in(mended) == [f"slice 0: coil 1 {words}: it is left out"]
    clean = received(sort(head_readouts(protocol), protocol)) * np.array([1, 0, 1, 1])[:, None, None]
    np.testing.assert_allclose(received(mended), clean, atol=0.01)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda noise: noise * 1e-2, "far quieter"),
        (lambda noise: noise + 20 * np.exp(0.3j * np.arange(256)), "signal or interference"),
        (lambda noise: noise + 1e20 * (np.arange(256) == 7), None),
    ],
    ids=["quiet", "tone", "spike"],
)
def test_a_useless_noise_scan_does_not_set_the_noise(spoil, words):
    items = head_readouts(BLADES)
    items[:NOISE_READOUTS] = [(head, spoil(noise), k) for head, noise, k in items[:NOISE_READOUTS]]
    messages = sort(items, BLADES)
    assert [words in text for text in notices_in(messages)] == [True] * bool(words)
    shot = shots_in(messages)[0]
    assert shot.noise * abs(shot.colouring[0, 0]) == pytest.approx(0.3, rel=0.3)


def boxes(k):
    return 2000 * np.sinc(150 * k[:, 0]) * np.sinc(120 * k[:, 1])


SOUND = {
    "air": lambda data, k, rng: 0.3 * gaussian(rng, *data.shape),
    "strong shading": lambda data, k, rng: data * np.array([[30], [1], [1], [0.05]]),
    "box": lambda data, k, rng: boxes(k) + 0 * data,
    "tags": lambda data, k, rng: (
        sum(boxes(k - (x, y)) / (2 if x or y else 1) for x in (-0.1, 0, 0.1) for y in (-0.1, 0, 0.1))
        + 0 * data
    ),
    "uniform": lambda data, k, rng: 2000 * np.sinc(FOV * k[:, 0]) * np.sinc(FOV * k[:, 1]) + 0 * data,
    "shifted echo": lambda data, k, rng: boxes(k - (4 / FOV, 2.5 / FOV)) + 0 * data,
}


@KINDS
@pytest.mark.parametrize("oversampling", [1, 2])
@pytest.mark.parametrize("name", SOUND)
def test_sound_data_are_left_alone(name, oversampling, protocol):
    protocol, dialect = replace(protocol, oversampling=oversampling, noise=0), Dialect(units="per metre")
    rng = np.random.default_rng(0)
    items = [
        (head, SOUND[name](data, k / 1000, rng), k) for head, data, k in head_readouts(protocol, dialect)
    ]
    assert not notices_in(sort(items, protocol, dialect))


def test_a_coil_that_fails_in_a_continuous_scan_is_inferred():
    protocol = replace(RADIAL, matrix=32, lines=600, coils=8)
    mended = sort(failing(protocol, 400, 0.3), protocol, shot="continuous")
    clean = received(sort(head_readouts(protocol), protocol, shot="continuous"))
    assert "from shot 1 on it is inferred" in notices_in(mended)[0]
    assert np.linalg.norm(received(mended) - clean) < 0.03 * np.linalg.norm(clean)


def scattered_lines(coils):
    """Give noise, and the k in cycles a view of oversampled lines that have no neighbour and no mirror."""
    k = np.stack(np.broadcast_arrays(np.arange(-64, 64) / 2, 20 + 3 * np.arange(256)[:, None]), -1)
    return gaussian(np.random.default_rng(0), coils, 256, 128).astype(np.complex64), k


def test_a_peak_of_tissue_just_above_the_noise_is_no_spike_but_a_single_sample_is():
    data, k = scattered_lines(4)
    height = (40 * power(data).mean() / 4) ** 0.5
    data[:, ::2] += height * np.exp(-(((np.arange(128) - 100) / 1.8) ** 2))
    assert not len(find_spikes(data, power(data), k, np.ones(2), thorough=False))
    data[:, 7, 30] = 1.2 * height
    assert find_spikes(data, power(data), k, np.ones(2), thorough=False).tolist() == [[7, 30]]


def test_noise_is_no_spike_where_its_neighbours_happen_to_be_quiet():
    data, k = scattered_lines(1)
    data[0, 6:9, 20:60] *= 0.05
    data[0, 7, 40] = 2 * power(data).mean() ** 0.5
    data[0, 7] += power(data).mean() ** 0.5
    assert not len(find_spikes(data, power(data), k, np.ones(2), thorough=True))
