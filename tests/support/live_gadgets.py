"""Gadgets for a server's workers to load, which misbehave when a readout tells them to."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.base import Gadget, ShotGadget
from mocostream.gadgets.messages import Header, Image, Key, Notice, Readouts, Series, Shot, View, Waveform
from mocostream.gadgets.mrd.records import Flag, flagged

REFUSE, FAIL, CRASH, HANG, WARN, SLOW, WARN_LATE = range(101, 108)
GRID = Grid((2, 3), (20, 30))


class Echo(Gadget):
    """Answer each imaging readout with an image that is as bright as its first sample."""

    needs, gives, per_image = ("readouts",), ("images",), False
    gain: float = 1
    table: Path | None = None

    def __call__(self, stream):
        noise, patient, waveforms = [], "", 0
        for message in stream:
            if isinstance(message, Header):
                patient = message.text("subjectInformation/patientName")
            waveforms += isinstance(message, Waveform)
            if not isinstance(message, Readouts):
                continue
            is_noise = flagged(message.heads, Flag.NOISE)
            noise += message.data[is_noise, :, 0].real.tolist()
            for head, value in zip(message.heads[~is_noise], message.data[~is_noise, 0, 0].real, strict=True):
                print("a gadget may print", flush=True)
                misbehave(value, patient)
                if value == WARN:
                    yield Notice("lines are missing", Key())
                yield Image(
                    key=Key(),
                    view=View(GRID, GRID, head, 5),
                    series=Series.CORRECTED,
                    pixels=np.full(GRID.shape, self.gain * value, np.float32),
                    warnings=("lines are missing",) * int(value == WARN),
                    attributes={
                        "noise": str(noise),
                        "process": str(os.getpid()),
                        "waveforms": str(waveforms),
                    },
                )
                if value == WARN_LATE:
                    yield Notice("slice 3 gave no image")


def misbehave(value, patient):
    if value == REFUSE:
        raise Refusal(f"no angles for {patient}")
    if value == FAIL:
        raise ZeroDivisionError(patient)
    if value == CRASH:
        os.kill(os.getpid(), signal.SIGKILL)
    if value == HANG:
        time.sleep(600)
    if value == SLOW:
        time.sleep(0.8)


class Stuck(ShotGadget):
    """Say which process this is, and never return."""

    def process(self, shot):
        print("stuck", os.getpid(), flush=True)
        time.sleep(600)


class BrokenTracker(Gadget):
    """Fail at the third shot."""

    gives, estimates_motion = ("poses",), True

    def __call__(self, stream):
        for message in stream:
            if isinstance(message, Shot) and message.index == 2:
                raise FloatingPointError("diverged")
            yield message
