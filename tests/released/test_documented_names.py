"""Programs that follow the manual of release 0.1 keep working."""

import json
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from pydantic import Field

from mocostream.chains.api import reconstruct, reconstruct_arrays
from mocostream.chains.loading import load_chain
from mocostream.chains.runner import run_chain
from mocostream.core.arrays import namespace, phasor
from mocostream.core.errors import Refusal
from mocostream.core.fourier import to_image, to_kspace
from mocostream.core.metrics import nrmse
from mocostream.core.simulation.phantoms import torso
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.base import Gadget, ShotGadget
from mocostream.gadgets.io.sources import open_raw
from mocostream.gadgets.messages import Image, Motion, Notice, Shot
from mocostream.gadgets.whole_image import WholeImageMotion
from mocostream.models.registration import register
from mocostream.tools import cli

COMMANDS = json.loads(Path(__file__).with_name("commands.json").read_text())
MESSAGES = {
    "Readouts": "heads data trajectory",
    "Noise": "colouring",
    "Shot": "key view index expected data k measured noise colouring blade maps",
    "Motion": "key poses weights reference gains fields",
    "EndOfImage": "key",
    "Image": "key view series pixels motion verdict warnings attributes",
    "Notice": "text key",
    "Key": "encoding repetition set contrast phase slice",
    "View": "grid output head thickness_mm",
    "Verdict": "level text motion_mm misfit_before misfit_after",
    "Series": "CORRECTED UNCORRECTED PREVIEW STATES",
    "Header": "text",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_takes_its_options(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mocostream", *command.split(), "--help"])
    monkeypatch.setattr(cli, "run_app", lambda app: app())
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    assert set(COMMANDS[command].split()) <= set(capsys.readouterr().out.replace(",", " ").split())


@pytest.mark.parametrize("message", MESSAGES)
def test_each_message_has_its_parts(message):
    kind = getattr(import_module("mocostream.gadgets.messages"), message)
    assert set(MESSAGES[message].split()) <= {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}


def test_a_file_is_reconstructed(samples):
    result = reconstruct("head.h5", load_chain("rigid", ["recover.strength=2"]), device="cpu", threads=1)
    truth = np.load("images.npz")["head"].astype(float)
    assert nrmse(result.corrected[0], truth) < nrmse(result.uncorrected[0], truth) / 2
    assert result.images[0].verdict.text and list(result.warnings) == []
    assert result.motion[0].poses.shape == (8, 3)
    with pytest.raises(Refusal):
        reconstruct("images.npz")


def test_arrays_are_reconstructed():
    scan = simulate(Protocol(matrix=96, shots=10, coils=4))
    images = reconstruct_arrays(scan.data, scan.k, matrix=96, fov_mm=240, noise=scan.noise).corrected
    assert images.shape == (1, 96, 96) and images.dtype == "float32"


def test_images_are_registered():
    reference = torso(64, np.random.default_rng(0))
    mask = np.zeros((64, 64))
    mask[24:40] = 1
    blade = to_image(to_kspace(np.roll(reference, 2, axis=0)) * mask)
    fields = register(reference, blade[None], "lapnet", moving_coverage=mask[None])
    assert abs(np.median(fields[0, 1]) - 2) < 0.3


class Rephase(ShotGadget):
    turns: Annotated[float, Field(ge=-1, le=1)] = 0.25

    def process(self, shot):
        turns = namespace(shot.data).full(shot.data.shape[-1], self.turns)
        return replace(shot, data=shot.data * phasor(2 * np.pi * turns))


class Remark(Gadget):
    needs, gives, precedes = ("shots",), (), ("images",)
    per_image, estimates_motion, writes_files = True, False, False

    def __call__(self, stream):
        for message in stream:
            if isinstance(message, Shot) and message.index == 0:
                yield Notice("a remark", message.key)
            yield message


class KnownPoses(WholeImageMotion):
    poses: list[list[float]]

    def estimate(self, shots):
        return Motion(key=shots[0].key, poses=np.array(self.poses), weights=np.ones(len(shots)))


def test_gadgets_of_all_three_kinds_run(samples):
    chain = load_chain(Path(__file__).with_name("chains") / "classic.yaml")
    own = Rephase(), Remark(), KnownPoses(poses=reconstruct("head.h5").motion[0].poses.tolist())
    names = (*chain.gadget_names[:-2], "rephase", "remark", "known_poses", "recover")
    chain = replace(chain, gadget_names=names, gadgets=(*chain.gadgets[:-2], *own, chain.gadgets[-1]))
    with open_raw("head.h5") as scan:
        images = {image.series: image for image in run_chain(chain, scan) if isinstance(image, Image)}
    truth = np.load("images.npz")["head"].astype(float)
    assert nrmse(images[0].pixels, truth) < nrmse(images[1].pixels, truth) / 2
    assert "a remark" in images[0].warnings
