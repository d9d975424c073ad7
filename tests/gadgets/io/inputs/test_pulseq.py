import re
import runpy
from pathlib import Path

import ismrmrd
import numpy as np
import pypulseq as pp
import pytest

from mocostream.chains.api import reconstruct
from mocostream.chains.loading import load_chain
from mocostream.core.errors import Refusal
from mocostream.core.metrics import nrmse
from mocostream.core.poses import turn
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.sources import open_raw
from mocostream.gadgets.messages import Header, Readouts
from mocostream.gadgets.mrd.records import READOUT_HEAD, Flag
from support import blobs
from support.arrays import complex_noise
from support.siemens_files import protocol, readout, write_dat

EXAMPLE = runpy.run_path(Path(__file__).parents[4] / "examples" / "tse_propeller.py")
LINES, BLADES, NOISE = 12, 7, 16
POSES = np.zeros((BLADES, 3))
POSES[3:] = 9, -6, np.radians(7)


@pytest.fixture(scope="module")
def propeller():
    return EXAMPLE["tse_propeller"](matrix=48, lines=LINES, slices=2, repetition_s=0.5)


def test_the_example_keeps_the_cpmg_conditions(propeller):
    """Within a train, times and gradient areas between refocusing pulses are twice those before the first."""
    excited, _, refocused, _ = propeller.rf_times()
    for train, start in zip(np.reshape(refocused, (-1, LINES)), excited, strict=True):
        times = np.array([start, *train])
        areas = [wave.antiderivative()(times) for wave in propeller.get_gradients()]
        steps = np.diff([1000 * times, *areas])
        assert np.allclose(steps[:, 1:], 2 * steps[:, :1], atol=1e-3)


def propeller_dat(path, sequence, signature, position=lambda number: 0):
    """The second slice is twice as bright. Noise is flagged, and its readouts alone have no counters."""
    k, *_, times = sequence.calculate_kspace()
    labels = sequence.evaluate_labels(evolution="adc")
    k, poses = k[:2].T.reshape(-1, 96, 2) / 1000, POSES[labels["SEG"]][:, None]
    signal = blobs.spectrum(turn(k, -poses[..., 2])) * np.exp(-2j * np.pi * (k * poses[..., :2]).sum(-1))
    signal *= ((1 + labels["SLC"]) * (1 - labels["NOISE"]))[:, None]
    data = signal[:, None] * np.array([[1], [0.6j]]) + 0.1 * complex_noise(4, len(k), 2, 96)
    lines = [
        readout(
            row,
            *["NOISEADJSCAN"] * noise,
            TimeStamp=10**6 + round(time / 2.5e-3),
            position=(0, 0, position(z)),
        )
        for row, noise, time, z in zip(data, labels["NOISE"], times[::96], labels["SLC"], strict=True)
    ]
    return write_dat(path, (protocol(64, 256, dicom={"tSequenceVariant": signature}), lines))


@pytest.mark.parametrize("labelled", [True, False])
def test_the_example_is_corrected_with_its_labels_and_without(tmp_path, propeller, labelled):
    file = tmp_path / "tse.seq"
    raw = propeller_dat(tmp_path / "meas.dat", propeller, propeller.write(str(file)))
    if not labelled:  # no block keeps its extension, and no pulse its use
        blocks = re.sub(
            r"(?m)^((?: *\d+ +){7})\d+$", r"\g<1>0", file.read_text(), count=len(propeller.block_events)
        )
        file.write_text(re.sub(r"(?m) [er]$", " u", blocks))
    result = reconstruct(raw, sequence=file)
    truth = blobs.picture(grid := result.images[0].view.output)
    assert (grid.shape, grid.fov_mm, result.images[0].view.thickness_mm) == ((48, 48), (240, 240), 5)
    assert max(nrmse(image, truth) for image in result.corrected) < 0.04 < nrmse(result.uncorrected[0], truth)
    assert result.corrected[1].max() / result.corrected[0].max() == pytest.approx(2, 0.05)
    assert abs(result.motion[1].poses - POSES).max() < 0.5 and not result.warnings
    assert [float(image.view.head["position"][2]) for image in result.series(0)] == pytest.approx(
        [3, -3], 1e-3
    )
    with open_raw(raw, sequence=file) as scan:
        times = ismrmrd.xsd.CreateFromDocument(scan.header.xml).sequenceParameters
        noise = next(scan.readouts).heads[:NOISE]
    assert (*times.TR, *times.TE, *times.echo_spacing) == pytest.approx((500, 70, 10), abs=0.03)
    assert (noise["flags"] == Flag.NOISE).all() and (noise["sample_time_us"] == 40).all()


def test_positions_that_the_scanner_gives_are_kept(tmp_path, propeller):
    signature = propeller.write(str(tmp_path / "tse.seq"))
    raw = propeller_dat(tmp_path / "meas.dat", propeller, signature, lambda number: 20 + 6 * number)
    with open_raw(raw, sequence=tmp_path / "tse.seq") as scan:
        assert {z for run in scan.readouts for z in run.heads["position"][:, 2].tolist()} == {20, 26}


def gradient_echoes(path, lines, *, echoes=1, blip=0, axes="xy", rest_s=1e-3, fov=(0.24, 0.24, 0.005)):
    """Each of `lines` is an angle, and steps across the readout and the slab. Further echoes are bipolar."""
    sequence, readout_area = pp.Sequence(), 32 / 0.24
    pulse = pp.make_block_pulse(0.2, duration=1e-4, use="excitation")
    third = next(axis for axis in "xyz" if axis not in axes)

    def lobes(along, across, slab=0, angle=0, **timing):
        areas = (*turn(np.array([along, across], float), angle), slab)
        timing = timing or {"rise_time": 2e-4, "flat_time": 1.6e-3}
        return [
            pp.make_trapezoid(axis, amplitude=area / 1.8e-3, **timing)
            for axis, area in zip((*axes, third), areas, strict=True)
        ]

    for angle, line, partition in lines:
        sequence.add_block(pulse)
        sequence.add_block(*lobes(-readout_area * 9 / 16, line / 0.24, partition / 0.04, angle))
        for echo in range(echoes):
            adc = pp.make_adc(64, duration=1.6e-3, delay=2e-4)
            sequence.add_block(*lobes((-1) ** echo * readout_area * 9 / 8, 0, 0, angle), adc)
            if blip:
                sequence.add_block(*lobes(0, blip / 0.24, 0, angle))
        sequence.add_block(pp.make_delay(rest_s))
    if fov:
        sequence.set_definition("FOV", fov)
    sequence.write(str(path))
    k = (
        sequence.calculate_kspace()[0].T.reshape(-1, 64, 3)[
            ..., ["xyz".index(axis) for axis in (*axes, third)]
        ]
        / 1000
    )
    return (blobs.spectrum(k[..., :2]) * np.exp(-((40 * k[..., 2]) ** 2)))[:, None] + 0.02 * complex_noise(
        5, len(k), 1, 64
    )


def as_ismrmrd(path, data, pieces=1):
    """No head says anything, as with many consoles."""
    data = data.reshape(-1, 1, 64 // pieces)
    run = Readouts(np.zeros(len(data), READOUT_HEAD), data, np.zeros((len(data), data.shape[2], 0)))
    write_raw(path, [Header(b"<ismrmrdHeader/>"), run])
    return path


DOWNWARD = [(0, line, 0) for line in range(16, -16, -1)]
SPOKES = [(angle, 0, 0) for angle in np.arange(51) * 2 * np.pi / 51]
STACK = [(0, line, partition) for partition in range(-2, 2) for line in range(-16, 16)]


@pytest.mark.parametrize(
    ("lines", "options", "keys", "shape"),
    [
        (DOWNWARD, {"echoes": 3}, [(0, 0), (0, 1), (0, 2)], (32, 32)),
        (DOWNWARD * 2, {}, [(0, 0), (1, 0)], (32, 32)),
        (DOWNWARD + DOWNWARD[12:20], {"axes": "zx", "fov": (0.24, 0.005, 0.24)}, [(0, 0)], (32, 32)),
        (SPOKES, {"fov": (240, 240, 5)}, [(0, 0)], (32, 32)),
        (STACK, {"fov": (0.24, 0.24, 0.04)}, [(0, 0)], (4, 32, 32)),
    ],
    ids=["bipolar echoes", "repetitions", "averages on other axes", "spokes in mm", "3D"],
)
@pytest.mark.filterwarnings("ignore:Definition FOV")
def test_unlabelled_sequences_give_their_images(tmp_path, lines, options, keys, shape):
    raw = as_ismrmrd(tmp_path / "raw.h5", gradient_echoes(tmp_path / "a.seq", lines, **options), pieces=2)
    images = reconstruct(raw, "sense", sequence=tmp_path / "a.seq").series(0)
    assert [(image.key.repetition, image.key.contrast) for image in images] == keys
    for image in images:
        middle = (shape[0] // 2,) * (len(shape) == 3)
        assert image.pixels.shape == shape and not image.warnings
        assert nrmse(image.pixels[middle], blobs.picture(image.view.output)[middle]) < 0.04


def test_one_coil_keeps_its_phase_though_samples_lie_between_the_rasters_points(tmp_path):
    data = gradient_echoes(tmp_path / "a.seq", DOWNWARD) * np.exp(0.7j)
    chain = load_chain("sense", ["recover.complex=true"])
    image = reconstruct(as_ismrmrd(tmp_path / "raw.h5", data), chain, sequence=tmp_path / "a.seq").images[0]
    tissue = blobs.picture(image.view.output) > 0.2
    assert abs(np.angle(image.pixels[tissue]) - 0.7).max() < 0.1


def test_a_sequence_that_is_not_the_scans_is_refused(tmp_path):
    data = gradient_echoes(file := tmp_path / "a.seq", DOWNWARD)
    causes = {
        "end after 31 of its 32": data[:-1],
        "more readouts": np.vstack([data, data]),
        "are weaker": np.roll(data, 16, 0),
    }
    for cause, changed in causes.items():
        with pytest.raises(Refusal, match=f"raw.h5: the sequence is not .*{cause}"):
            reconstruct(as_ismrmrd(tmp_path / "raw.h5", changed), "sense", sequence=file)
    for number, (cause, variant, samples, ticks) in enumerate(
        [
            ("signature", "1e" + "0" * 30, 64, 2),
            ("takes 64 samples", "SP", 60, 2),
            ("span 0.16 s", "SP", 64, 9),
        ]
    ):
        lines = [readout(row[:, :samples], TimeStamp=99 + ticks * line) for line, row in enumerate(data)]
        raw = write_dat(tmp_path / f"{number}.dat", (protocol(dicom={"tSequenceVariant": variant}), lines))
        with pytest.raises(Refusal, match=cause):
            reconstruct(raw, "sense", sequence=file)


def test_sequences_that_give_no_right_image_are_refused(tmp_path):
    raw, file = as_ismrmrd(tmp_path / "raw.h5", complex_noise(0, 32, 1, 64)), tmp_path / "a.seq"
    for cause, lines, options in [
        ("echo-planar", [(0.5, -16, 0)], {"echoes": 32, "blip": 1}),
        ("fewer than two axes", [(0, 0, 0)], {}),
        ("no field of view", DOWNWARD[:3], {"fov": None}),
    ]:
        gradient_echoes(file, lines, **options)
        with pytest.raises(Refusal, match=f"a.seq: .*{cause}"):
            reconstruct(raw, "sense", sequence=file)
    file.write_text(file.read_text()[:700])
    with pytest.raises(Refusal, match=r"a.seq: PyPulseq .* cannot read"):
        reconstruct(raw, "sense", sequence=file)
