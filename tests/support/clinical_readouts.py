"""Readouts of a head with sharp edges, which the checks on the samples need, in any dialect."""

from functools import cache

import numpy as np
from scipy.special import j1

from mocostream.gadgets.mrd.records import Flag
from support.dialects import FOV, Dialect, gaussian, header, readouts, stream
from support.sorted_shots import accumulated, shots_in

PLAIN = Dialect()
ELLIPSES = [
    ((0, 0), (68, 86), 1.5),
    ((0, -1), (63, 80), -0.9),
    ((-22, 8), (11, 30), 0.5),
    ((20, 12), (9, 22), 0.4),
    ((8, -45), (14, 9), -0.3),
    ((-35, -30), (5, 5), 0.6),
]
"""Each has a centre and half axes in mm, and a height."""


def head_signal(k, coils):
    """Give (coil, ...) samples at k (..., 2) in cycles/mm. Each coil is bright on its own side."""

    def spectrum(k):
        total = 0
        for centre, axes, height in ELLIPSES:
            radius = 2 * np.pi * np.linalg.norm(k * axes, axis=-1) + 1e-9
            total += height * np.prod(axes) * j1(radius) / radius * np.exp(-2j * np.pi * k @ centre)
        return total

    angles = 2 * np.pi * np.arange(coils) / coils + 0.3
    waves = 0.45 / FOV * np.stack([np.cos(angles), np.sin(angles)], -1)
    middle = spectrum(k)
    return np.stack([middle - 0.6j * spectrum(k - wave) + 0.3j * spectrum(k + wave) for wave in waves])


@cache
def _recorded(protocol, dialect):
    rng, items = np.random.default_rng(5), readouts(protocol, dialect)
    rows = [row for row, item in enumerate(items) if not int(item[0]["flags"]) & Flag.NOISE]
    paths = readouts(protocol, Dialect(units="per metre", loops=dialect.loops, reversal=dialect.reversal))
    data = head_signal(np.stack([paths[row][2] for row in rows]) / 1000, protocol.coils)
    for row, samples in zip(rows, data.swapaxes(0, 1), strict=True):
        items[row] = items[row][0], samples, items[row][2]
    return [
        (head, (row in rows) * samples + protocol.noise * gaussian(rng, *samples.shape), trajectory)
        for row, (head, samples, trajectory) in enumerate(items)
    ]


def head_readouts(protocol, dialect=PLAIN):
    """The echo's peak is about 2000. The readouts are copies, and may be changed."""
    return [tuple(part.copy() for part in item) for item in _recorded(protocol, dialect)]


def sort(items, protocol, dialect=PLAIN, **settings):
    return accumulated(stream(header(protocol, dialect), items), **{"shot": "auto", **settings})


def received(messages):
    """Give the (coil, line, sample) data of all shots, as the coils received them."""
    return np.hstack([np.tensordot(shot.colouring, shot.data, 1) for shot in shots_in(messages)])
