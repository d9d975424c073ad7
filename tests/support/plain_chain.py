"""A scan and a chain without mathematics, for testing what surrounds a reconstruction."""

import os
import signal
from pathlib import Path

import numpy as np

from mocostream.chains.chain import Chain
from mocostream.core.errors import Refusal
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.io.formats import poses
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.messages import Key, Readouts
from mocostream.gadgets.mrd.records import READOUT_HEAD
from support.finished_images import HEADER, PLANE, moved_image

REFUSED, FAULTY, DEADLY = 101, 102, 103
"""Values of a scan's samples at which `Paint` refuses, fails, or kills its process."""


def random_readouts(count, coils=2, samples=6, columns=2, seed=0, **head):
    rng = np.random.default_rng(seed)
    heads = np.zeros(count, READOUT_HEAD)
    heads["scan_counter"] = np.arange(count)
    heads["active_channels"], heads["number_of_samples"], heads["trajectory_dimensions"] = (
        coils,
        samples,
        columns,
    )
    for name, value in head.items():
        heads[name] = value
    data = rng.standard_normal((count, coils, 2 * samples), np.float32).view(np.complex64)
    return Readouts(heads, data, rng.standard_normal((count, samples, columns), np.float32))


def plain_scan(path, value=1, slices=(1, 0)):
    """One readout for each slice, every sample of which is `value`."""
    readouts = random_readouts(len(slices))
    readouts.heads["idx"]["slice"], readouts.data[:] = slices, value
    write_raw(path, [HEADER, readouts])
    return path


class Paint(Gadget):
    """Turn each readout into an image that has the brightness of its first sample."""

    needs, gives, per_image = ("readouts",), ("poses", "images"), False
    gain: float = 1
    die_once_for: str = ""
    """If this file exists, it is removed, and the process is killed while it writes its outputs."""

    def __call__(self, stream):
        if self.die_once_for and Path(self.die_once_for).exists():
            Path(self.die_once_for).unlink()
            poses.write = die
        for message in stream:
            if not isinstance(message, Readouts):
                yield message
                continue
            for head, value in zip(message.heads, message.data[:, 0, 0].real, strict=True):
                if value == REFUSED:
                    raise Refusal("the angles are missing")
                if value == FAULTY:
                    raise ZeroDivisionError("a bug")
                if value == DEADLY:
                    die()
                pixels = np.full(PLANE.shape, self.gain * value, np.float32)
                yield moved_image(Key(slice=int(head["idx"]["slice"])), pixels=pixels)


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def plain_chain(*more, **settings):
    gadgets = (Paint(**settings), *more)
    return Chain("plain", "", tuple(type(gadget).__name__.lower() for gadget in gadgets), gadgets)
