"""One still scan of blobs with a closed-form spectrum, written in the ways that producers write."""

from dataclasses import dataclass
from functools import cache
from itertools import groupby, product

import numpy as np
from scipy.spatial.transform import Rotation

from mocostream.gadgets.messages import Header, Key, Readouts
from mocostream.gadgets.mrd.records import LINE, PARTITION, READOUT_HEAD, Flag

FOV = 200.0
BLOBS = [((-18, 9, 0), 24, 1.0), ((35, -22, 12), 9, 0.9), ((-8, 48, -20), 6, 0.8), ((22, 30, 5), 5, 0.7)]
"""Centre, width and height, in mm."""


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """What is measured. For other sampling than blades, `shots` are motion states."""

    sampling: str = "blades"
    matrix: int = 32
    recon: tuple[int, int] | None = None
    recon_fov: tuple[float, float] = (FOV, FOV)
    partitions: int = 1
    oversampling: int = 2
    phase_oversampling: float = 1
    shots: int = 8
    lines: int = 8
    step_deg: float | None = None
    skip: int = 1
    calibration: int = 0
    echo_start: float = 0
    coils: int = 2
    slices: int = 2
    contrasts: int = 1
    averages: int = 1
    repetitions: int = 1
    noise: float = 0
    oblique: bool = False

    @property
    def step(self):
        return np.deg2rad(self.step_deg or 180 / self.shots)

    @property
    def across(self):
        """The lines of a blade or of a Cartesian scan, in steps from the centre."""
        count = self.lines if self.sampling == "blades" else self.matrix // self.skip
        regular = (np.arange(count) - count // 2) * self.skip
        return np.union1d(regular, np.arange(self.calibration) - self.calibration // 2)

    @property
    def along(self):
        count = self.matrix * self.oversampling
        return (np.arange(int(self.echo_start * count), count) - count // 2) / self.oversampling

    def paths(self):
        """(shot, line, sample) x + iy in cycles/mm."""
        raster = self.along + 1j * self.across[:, None] / self.phase_oversampling
        turns = np.arange(self.shots * self.lines).reshape(self.shots, self.lines, 1)
        if self.sampling == "radial":
            return self.along * np.exp(1j * np.deg2rad(self.step_deg or 111.246) * turns) / FOV
        if self.sampling == "spiral":
            time = np.linspace(0, 1, 8 * self.matrix) ** 0.8
            angle = 2 * np.pi * (turns / self.lines + time * 0.6 * self.matrix / self.lines)
            return time * self.matrix / 2 * np.exp(1j * angle) / FOV
        angles = np.arange(self.shots) * self.step * (self.sampling == "blades")
        return raster * np.exp(1j * angles)[:, None, None] / FOV

    def axes(self):
        """Rows: read, phase and slice direction."""
        return Rotation.from_rotvec(np.array([0.4, -0.7, 0.3]) * self.oblique).as_matrix()

    def position(self, slice_):
        return np.array([13 * self.oblique, -7 * self.oblique, 6 * slice_]) @ self.axes()


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How it is written."""

    units: str = "half"
    third: str = "none"
    kind: str | None = None
    counter: str | None = "segment"
    line_counter: str = "own"
    limits: str = "right"
    last_flags: str = "image"
    header_oversampling: str = "readout"
    turning_axes: bool = False
    turning_trajectory: bool = True
    loops: tuple[str, ...] = ("repetition", "average", "shot", "slice", "contrast", "partition", "line")
    """From the outermost to the innermost; ("random",) shuffles all readouts."""
    first_line: int = 0
    reversal: str = "none"
    discard: tuple[int, int] = (0, 0)
    centre_sample: bool = True
    extras: bool = False
    noise_scan: bool = True
    scale: float = 1
    conjugated: bool = False
    shift_applied: bool = True


@cache
def _coil_waves(coils):
    """Each coil's sensitivity is a constant plus one long wave: (coil, 3) cycles/mm."""
    angles = 2 * np.pi * np.arange(coils) / coils + 0.3
    return 0.4 / FOV * np.stack([np.cos(angles), np.sin(angles), np.cos(2 * angles) / 2], -1)


def _brightness(key):
    return 1 + 0.1 * key.slice + 0.23 * key.contrast + 0.37 * key.repetition


def signal(k, coils, key=Key()):  # noqa: B008
    """(coil, ...) samples at k (..., axis), in cycles/mm."""

    def spectrum(k):
        axes, squares = k.shape[-1], (k**2).sum(-1)
        return sum(
            height
            * (width * (2 * np.pi) ** 0.5) ** axes
            * np.exp(-2 * np.pi * (np.pi * width**2 * squares + 1j * k @ centre[:axes]))
            for centre, width, height in BLOBS
        )

    waves = _coil_waves(coils)[:, : k.shape[-1]]
    return _brightness(key) * np.stack([spectrum(k) + 0.8j * spectrum(k - wave) for wave in waves])


def coil_maps(grid, coils):
    positions = np.moveaxis(grid.positions(), 0, -1)
    waves = _coil_waves(coils)[:, : len(grid.shape)]
    return np.stack([1 + 0.8j * np.exp(2j * np.pi * positions @ wave) for wave in waves])


def picture(grid, coils, key=Key()):  # noqa: B008
    """The root sum of squares of the coil images, per unit of area or volume."""
    positions = np.moveaxis(grid.positions(), 0, -1)
    blobs = sum(
        height * np.exp(-((positions - centre[: len(grid.shape)]) ** 2).sum(-1) / (2 * width**2))
        for centre, width, height in BLOBS
    )
    return _brightness(key) * blobs * np.linalg.norm(coil_maps(grid, coils), axis=0)


def _encoded(protocol, dialect):
    """(matrix, field of view) of the header's encodedSpace."""
    factor = {"none": (1, 1), "readout": (protocol.oversampling, 1), "both": (protocol.oversampling,) * 2}
    factor = np.array([*factor[dialect.header_oversampling], 1.0]) * (1, protocol.phase_oversampling, 1)
    matrix = np.array([protocol.matrix, protocol.matrix, protocol.partitions]) * factor
    return matrix.round().astype(int), np.array([FOV, FOV, FOV if protocol.partitions > 1 else 5]) * factor


def _line_values(protocol, dialect):
    """(shot, line) values of the line counter, and its value at the centre."""
    shots, lines, _ = protocol.paths().shape
    if dialect.line_counter == "running":
        return np.arange(shots * lines).reshape(shots, lines), 0
    if protocol.sampling in ("radial", "spiral") or dialect.line_counter == "rank":
        return np.tile(np.arange(lines), (shots, 1)), lines // 2
    centre = protocol.matrix // 2 if dialect.line_counter == "matrix" else -protocol.across[0]
    return np.tile(protocol.across + centre, (shots, 1)) * (dialect.line_counter != "zero"), centre


def header(protocol, dialect):
    def space(name, matrix, fov):
        matrix, fov = (
            "".join(f"<{a}>{v}</{a}>" for a, v in zip("xyz", vs, strict=True)) for vs in (matrix, fov)
        )
        return f"<{name}><matrixSize>{matrix}</matrixSize><fieldOfView_mm>{fov}</fieldOfView_mm></{name}>"

    lines, centre = _line_values(protocol, dialect)
    counts = {name: getattr(protocol, f"{name}s") for name in ("slice", "contrast", "average", "repetition")}
    counts |= {PARTITION: protocol.partitions, dialect.counter: protocol.shots, LINE: lines.max() + 1}
    if dialect.limits == "placeholders":
        counts = dict.fromkeys(counts, 1) | {LINE: protocol.matrix, "average": protocol.averages}
    limits = "".join(
        f"<{tag}><minimum>0</minimum><maximum>{count - 1}</maximum>"
        f"<center>{centre if name == LINE else 0}</center></{tag}>"
        for name, count in counts.items()
        if name and dialect.limits != "none" and (tag := name.replace("encode", "encoding"))
    )
    matrix, fov = _encoded(protocol, dialect)
    recon = (*(protocol.recon or (protocol.matrix,) * 2), protocol.partitions), (*protocol.recon_fov, fov[2])
    kind = dialect.kind or {"blades": "other"}.get(protocol.sampling, protocol.sampling)
    return Header(
        f'<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><acquisitionSystemInformation>'
        f"<receiverChannels>{protocol.coils}</receiverChannels></acquisitionSystemInformation>"
        f"<encoding>{space('encodedSpace', matrix, fov)}{space('reconSpace', *recon)}"
        f"<encodingLimits>{limits}</encodingLimits><trajectory>{kind}</trajectory><parallelImaging>"
        f"<accelerationFactor><kspace_encoding_step_1>{protocol.skip}</kspace_encoding_step_1>"
        "</accelerationFactor></parallelImaging></encoding></ismrmrdHeader>".encode()
    )


def _stored(k, protocol, dialect):
    """(sample, column) as the dialect stores k (sample, axis)."""
    if dialect.units == "absent":
        return k[:, :0]
    paths = protocol.paths()
    scale = {
        "half": FOV / protocol.matrix,
        "cycles": FOV,
        "encoded cycles": _encoded(protocol, dialect)[1][:2],
        "radians": 2 * np.pi * FOV / protocol.matrix,
        "per metre": 1000,
        "peak": 0.5 / max(abs(paths.real).max(), abs(paths.imag).max()),
    }[dialect.units]
    kz = k[:, 2:] * np.mean(scale) if k.shape[1] > 2 else 0 * k[:, :1]
    third = {"none": k[:, :0], "kz": kz, "weights": 0.01 + np.linalg.norm(k, axis=1, keepdims=True)}
    return np.hstack([k[:, :2] * scale, third[dialect.third]])


def _order(protocol, dialect):
    """The loop indices of each readout."""
    lines = protocol.paths().shape[1]
    ranges = {name: range(getattr(protocol, f"{name}s")) for name in Dialect.loops if name != "line"}
    ranges["line"] = np.roll(np.arange(lines), -dialect.first_line)
    loops = Dialect.loops if dialect.loops == ("random",) else dialect.loops
    order = [dict(zip(loops, values, strict=True)) for values in product(*(ranges[name] for name in loops))]
    if dialect.loops == ("random",):
        np.random.default_rng(1).shuffle(order)
    return order


def gaussian(rng, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / 2**0.5


def noise_mixing(coils):
    return np.eye(coils) + 0.3 * gaussian(np.random.default_rng(2), coils, coils) / coils**0.5


def flagged_readout(data, flag):
    head = np.zeros((), READOUT_HEAD)
    head["flags"], head["sample_time_us"] = flag, 5
    return head, data, np.zeros((data.shape[1], 0))


def readouts(protocol, dialect):
    """(head, data, trajectory) of each readout."""
    rng, paths, order = np.random.default_rng(0), protocol.paths(), _order(protocol, dialect)
    mixing = protocol.noise * noise_mixing(protocol.coils)
    values, axes, (pre, post) = _line_values(protocol, dialect)[0], protocol.axes(), dialect.discard
    ending = {
        "image": ("repetition", "slice", "contrast"),
        "shot": ("repetition", "slice", "contrast", "shot"),
    }
    last = {tuple(at[name] for name in ending.get(dialect.last_flags, ())): at for at in order}
    last = {id(at) for at in last.values() if dialect.last_flags != "none"}
    result = []
    for _ in range(8 * (protocol.noise > 0 and dialect.noise_scan)):
        noise = mixing @ gaussian(rng, protocol.coils, 256) * dialect.scale
        result.append(flagged_readout(noise.conj() if dialect.conjugated else noise, Flag.NOISE))
    for number, at in enumerate(order):
        if dialect.extras and number % 7 == 0:
            kinds = [Flag.DUMMY, Flag.NAVIGATOR, Flag.PHASE_CORRECTION, Flag.SURFACE_COIL_CORRECTION]
            result.append(flagged_readout(1e5 * gaussian(rng, 1 + number % 3, 20), kinds[number % 4]))
        key = Key(repetition=at["repetition"], contrast=at["contrast"], slice=at["slice"])
        path, turn = paths[at["shot"], at["line"]], np.exp(1j * protocol.step * at["shot"])
        kz = [0 * path.real + (at["partition"] - protocol.partitions // 2) / FOV] * (protocol.partitions > 1)
        k = np.stack([path.real, path.imag, *kz], -1)
        data = signal(k, protocol.coils, key) + mixing @ gaussian(rng, protocol.coils, len(k))
        if not dialect.shift_applied:
            data = data * np.exp(-2j * np.pi * k[:, :2] @ (axes[:2] @ protocol.position(key.slice)))
        if not dialect.turning_trajectory:
            k = np.stack([(path / turn).real, (path / turn).imag], -1)
        stored, centre = _stored(k, protocol, dialect), np.abs(protocol.along).argmin()
        head = np.zeros((), READOUT_HEAD)
        if dialect.reversal != "none" and at["line"] % 2:
            data, stored = data[:, ::-1], stored[::-1]
            centre = centre if dialect.reversal == "centre of flipped" else len(k) - 1 - centre
            head["flags"] |= int(Flag.REVERSE) * (dialect.reversal != "unflagged")
        if protocol.calibration and protocol.across[at["line"]] % protocol.skip:
            head["flags"] |= int(Flag.CALIBRATION)
        head["flags"] |= int(Flag.LAST_IN_SLICE) * (id(at) in last)
        head["center_sample"] = (centre + pre) * dialect.centre_sample
        head["discard_pre"], head["discard_post"], head["sample_time_us"] = pre, post, 5
        turn = turn if dialect.turning_axes else 1 + 0j
        head["read_dir"], head["phase_dir"] = [[turn.real, turn.imag], [-turn.imag, turn.real]] @ axes[:2]
        head["slice_dir"], head["position"] = axes[2], protocol.position(key.slice)
        counters = {name: at[name] for name in ("slice", "contrast", "average", "repetition")}
        counters |= {PARTITION: at["partition"], LINE: values[at["shot"], at["line"]]}
        if dialect.counter != "segment" and protocol.sampling == "blades":
            counters["segment"] = at["line"]  # the echo
        for name, value in (counters | {dialect.counter: at["shot"]}).items():
            if name and name.startswith("user"):
                head["idx"]["user"][int(name[-1])] = value
            elif name:
                head["idx"][name] = value
        data = np.pad(
            (data.conj() if dialect.conjugated else data) * dialect.scale, ((0, 0), (pre, post)), "maximum"
        )
        result.append((head, data, np.pad(stored, ((pre, post), (0, 0)))))
    return result


def stream(scan_header, items, run=64):
    """The header, and `items` in runs of at most `run` readouts."""
    messages = [scan_header]
    for _, alike in groupby(items, lambda item: (item[1].shape, item[2].shape)):
        alike = list(alike)
        for start in range(0, len(alike), run):
            heads, data, trajectory = map(np.stack, zip(*alike[start : start + run], strict=True))
            messages.append(Readouts(heads, data.astype(np.complex64), trajectory.astype(np.float32)))
    return messages


def written(protocol, dialect=Dialect(), run=64):
    return stream(header(protocol, dialect), readouts(protocol, dialect), run)
