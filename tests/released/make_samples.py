"""Writes the samples beside this file. Run it with the Python of an installed release 0.1.

`samples.tar.xz` holds what is not text: simulated scans, and what the release made of them.
"""

import json
import os
import subprocess
import sys
import tarfile
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from mocostream.chains.api import reconstruct
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.sources import open_raw
from mocostream.tools.cli import COMMANDS

HERE = Path(__file__).absolute().parent
PROGRAM = str(Path(sys.executable).with_name("mocostream"))
SCANS = {
    "head": "--matrix 64 --coils 2 --shots 8 --shift-px 3",
    "breathing": "--matrix 64 --coils 2 --shots 8 --shift-px 3 --motion breathing --oversampling 1",
    "cine": "--matrix 64 --coils 2 --shots 3 --lines 21 --shift-px 3 --motion heartbeat --sampling radial",
    "still": "--matrix 48 --coils 2 --shots 6 --motion none --oversampling 1",
}
CHAINS = {
    "rigid": "head",
    "autofocus": "head",
    "nonrigid": "breathing",
    "attention": "breathing",
    "cine": "cine",
    "sense": "still",
}
FURTHER_CHAINS = {
    "classic": ["combine_coils", "correlate_discs", "{recover: {iterations: 0}}"],
    "all_pass": [
        "combine_coils",
        "{lap: {domain: image}}",
        "refine_fields",
        "recover_fields",
        "{export: {images: '{scan}.nii', motion: '{scan}.csv', fields: '{scan}.npy', report: '{scan}.html'}}",
    ],
}
KEPT_BITS = np.uint32(0xFFFFC000)
"""Samples keep 9 bits of their mantissa, which is finer than their noise, so that they compress."""


def run(words):
    return subprocess.run([PROGRAM, *words.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


def simulate(name, options):
    run(f"simulate scratch/{name}.h5 {options}")
    with open_raw(f"scratch/{name}.h5") as scan:
        header, *runs = scan
    for readouts in runs:
        readouts.data.view(np.uint32)[...] &= KEPT_BITS
    write_raw(f"{name}.h5", [header, *runs])
    return np.load(f"scratch/{name}.truth.npz")["image"][0]


def options_of(command, name):
    if hasattr(command, "commands"):
        return {
            path: options
            for word, inner in command.commands.items()
            for path, options in options_of(inner, f"{name} {word}".strip()).items()
        }
    words = (word for option in command.params for word in (*option.opts, *option.secondary_opts))
    return {name: " ".join(word for word in words if word.startswith("-"))}


def write_commands():
    app = typer.Typer()
    for name, module in COMMANDS.items():
        command = import_module(f"mocostream.tools.{module}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    commands = options_of(typer.main.get_command(app), "")
    (HERE / "commands.json").write_text(json.dumps(commands, indent=1) + "\n")


def write_chains():
    (folder := HERE / "chains").mkdir(exist_ok=True)
    (config := Path("scratch/share/gadgetron/config")).mkdir(parents=True)
    for name, gadgets in FURTHER_CHAINS.items():
        steps = ["whiten_noise", "accumulate_shots", "remove_oversampling", "equalise_echoes", *gadgets]
        Path(f"scratch/{name}.yaml").write_text(f"gadgets: [{', '.join(steps)}]")
        (folder / f"{name}.yaml").write_text(run(f"chains scratch/{name}.yaml"))
    for name in CHAINS:
        (folder / f"{name}.yaml").write_text(text := run(f"chains {name}"))
        Path(f"scratch/{name}.yaml").write_text(text.replace("    weights: null\n", ""))
        run(f"deploy scratch/{name}.yaml --gadgetron-home scratch --connect 9003")
        (config / f"mocostream_{name}.xml").replace(folder / f"{name}.xml")
    run("deploy rigid --gadgetron-home scratch --set preview.every=4 --set output.pixels=uint16")
    (config / "mocostream_rigid.xml").replace(HERE / "deployed.xml")
    Path("scratch/share/gadgetron/python/mocostream_gadget.py").replace("mocostream_gadget.py")


def record(raw):
    words = [PROGRAM, "serve", "--port", "0", "--record", "scratch/recordings"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        address = server.stderr.readline().split()[-1]
        run(f"replay {raw} --to {address} -o scratch/live.h5")
        server.terminate()
    next(Path("scratch/recordings").iterdir()).replace("recording.mrd")


def write_samples():
    images = {name: simulate(name, options) for name, options in SCANS.items()}
    images |= {f"by {chain}": reconstruct(f"{scan}.h5", chain).corrected[0] for chain, scan in CHAINS.items()}
    np.savez("images.npz", **{name: (image / image.max()).astype("f2") for name, image in images.items()})
    run("train lapnet --steps 2 --batch 2 --width 4 --depth 1 -o lapnet.safetensors")
    run("train csa --steps 2 --batch 2 --width 2 --depth 2 -o csa.safetensors")
    record("still.h5")
    Path("study").mkdir()
    os.utime(Path("still.h5").replace("study/still.h5"), (10**9, 10**9))
    run("batch study -o results --motion --workers 1")
    run("replay study/still.h5 -o dicom")
    run("replay study/still.h5 -o out.nii --fields fields.npy")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        write_commands()
        write_chains()
        write_samples()
        with tarfile.open(HERE / "samples.tar.xz", "w:xz") as archive:
            for path in sorted(set(Path().iterdir()) - {Path("scratch")}):
                archive.add(path)
