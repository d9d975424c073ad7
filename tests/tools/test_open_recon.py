import json
import re
import subprocess
import sys
from base64 import b64decode
from importlib.metadata import version

import numpy as np
import pytest

from mocostream.chains.loading import SHIPPED
from mocostream.core.errors import Refusal
from mocostream.core.metrics import nrmse
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.image_record import ImageRecord
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Readouts
from mocostream.tools import deploy
from mocostream.tools.open_recon_package import package_files
from support import live
from support.scans import scan_of

CLI = [sys.executable, "-m", "mocostream.tools.cli"]


def package(folder):
    dockerfile = (folder / "Dockerfile").read_text()
    label = re.search(r'LABEL "com\.siemens-healthineers\..*:1\.1\.0"="(.*)"', dockerfile)[1]
    assert b64decode(label) == (folder / "ApplSpec.json").read_bytes()
    assert all((folder / name).exists() for name in re.search(r"COPY (.*) \S+\.whl", dockerfile)[1].split())
    return json.loads(b64decode(label)), json.loads(dockerfile.rpartition("CMD ")[2])


def test_the_packages_command_serves_a_scanners_data_on_loopback(tmp_path):
    deploy.command(open_recon=tmp_path, overrides=["recover.iterations=4"])
    specification, command = package(tmp_path)
    assert command[:6] == ["mocostream", "serve", "--host", "0.0.0.0", "--port", "9002"]
    assert (
        specification["reconstruction"]["port"] == 9002
        and "torch" not in (tmp_path / "requirements.txt").read_text()
    )
    parameters = {entry["id"]: entry["default"] for entry in specification["parameters"]}
    assert 0 < len(parameters) <= 14 and all(map(str.isalnum, parameters))

    header, *runs = simulated_messages(scan := scan_of())
    frames = [
        live.name(specification["general"]["id"]),
        live.text(3, header.xml),
        live.text(5, json.dumps({"parameters": parameters | {"strength": "1.5"}}).encode()),
        *(wire.encode(Readouts(run.heads, run.data.conj(), run.trajectory)) for run in runs),
    ]
    on_loopback = [*CLI, "serve", "--host", "127.0.0.1", "--port", "0", *command[6:]]
    with subprocess.Popen(on_loopback, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            replies = live.scan(int(re.search(r"127.0.0.1:(\d+)", server.stdout.readline())[1]), *frames)
        finally:
            server.terminate()
    image = next(reply for reply in replies if isinstance(reply, ImageRecord))
    assert image.pixels.dtype == np.int16 and nrmse(image.pixels[0, 0].astype(float), scan.truth[0]) < 0.08
    settings = json.loads(live.attribute(image, "MocostreamSettings"))[-1]["recover"]
    assert (settings["strength"], settings["iterations"]) == (1.5, 4)


def test_a_chain_file_travels_with_the_package_and_other_files_are_refused(tmp_path):
    (mine := tmp_path / 'my "own".yaml').write_bytes((SHIPPED / "attention.yaml").read_bytes())
    deploy.command(str(mine), open_recon=tmp_path / "out")
    specification, command = package(tmp_path / "out")
    assert (
        command[7] == "/opt/mocostream/my__own_.yaml"
        and specification["general"]["id"] == "mocostream_my__own_"
    )
    assert "torch==" in (tmp_path / "out" / "requirements.txt").read_text()
    mine.write_text((SHIPPED / "rigid.yaml").read_text() + "  - export: {images: a.h5}\n")
    with pytest.raises(Refusal, match="export needs a file"):
        deploy.command(str(mine), open_recon=tmp_path / "other")


def test_the_version_is_shown():
    shown = subprocess.run([*CLI, "--version"], capture_output=True, text=True, check=True)
    assert shown.stdout == f"mocostream {version('mocostream')}\n"


@pytest.mark.parametrize("architecture", ["variant", "published"])
def test_lapnet_brings_pytorch_only_if_it_needs_it(architecture):
    files = package_files("nonrigid", [f"lapnet.architecture={architecture}"])
    assert (b"torch==" in files["requirements.txt"]) == (architecture == "published")
