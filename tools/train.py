"""`mocostream train`: train a network anew, or fine-tune it on your own images."""

from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mocostream.core.errors import Refusal
from mocostream.tools.console import Device, DeviceOption, ForceOption

if TYPE_CHECKING:
    from mocostream.models.storage import Weights


class Model(StrEnum):
    LAPNET = "lapnet"
    LAPNET_CNN = "lapnet-cnn"
    CSA = "csa"
    CSA_PAIR = "csa-pair"
    CSA_SEQUENCE = "csa-sequence"


class Placement(StrEnum):
    BEFORE = "before"
    SKIPS = "skips"
    AFTER = "after"
    NONE = "none"


@dataclass(frozen=True)
class Recipe:
    """This tells how a network is trained by default, and which options set its size."""

    steps: int
    batch: int
    rate: float
    size: tuple[str, ...]


RECIPES = {
    Model.LAPNET: Recipe(4000, 6, 3e-3, ("width", "depth")),
    Model.LAPNET_CNN: Recipe(24000, 64, 1.5e-3, ("width",)),
    Model.CSA: Recipe(5000, 8, 3e-3, ("width", "depth", "placement", "heads")),
    Model.CSA_PAIR: Recipe(5000, 10, 3e-3, ("width", "depth", "placement", "side")),
    Model.CSA_SEQUENCE: Recipe(5000, 10, 3e-3, ("width", "depth", "placement", "side", "frames")),
}
FINE_TUNING_RATE = 3e-4
FOLDS = 5


def _option(text: str, **limits: Any) -> Any:
    return typer.Option(help=text, show_default=False, **limits)


def _first_weights(model: Model, start: str | None, size: dict[str, Any], seed: int) -> "Weights":
    from mocostream.models import lapnet, networks
    from mocostream.models.storage import load_weights

    if others := [name for name in size if name not in RECIPES[model].size]:
        raise Refusal(
            f"--{others[0]} is no setting of {model}, which has --{', --'.join(RECIPES[model].size)}"
        )
    if model is Model.CSA and size.get("depth", 1) > 5:
        raise Refusal("csa has at most 5 levels, since it is trained on crops of 96 pixels")
    if start is None:
        if model is Model.LAPNET:
            return lapnet.untrained(seed, **size)
        return networks.untrained(model.value, seed, **size)
    if size:
        raise Refusal(f"--start fixes the network's size, so --{next(iter(size))} cannot be set")
    if start == "shipped" and model in (Model.CSA_PAIR, Model.CSA_SEQUENCE):
        raise Refusal(f"no weights of {model} are shipped; leave out --start, or name a file")
    return load_weights(model.value, None if start == "shipped" else Path(start))


def command(
    model: Annotated[
        Model, typer.Argument(help="lapnet and csa are our variants; the others are as published.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The weights, a .safetensors file.")],
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Files and folders of .npy, .npz or NIfTI images. Without any, images are generated."
        ),
    ] = None,
    start: Annotated[str | None, _option("Fine-tune these weights: a file, or 'shipped'.")] = None,
    steps: Annotated[
        int | None, _option("Optimiser steps; docs/training.md has the defaults.", min=1)
    ] = None,
    batch: Annotated[int | None, _option("Pairs, patches, frames or sequences in a step.", min=2)] = None,
    rate: Annotated[float | None, _option("The highest learning rate.", min=0)] = None,
    width: Annotated[int | None, _option("Channels of the first layer; see docs/training.md.", min=2)] = None,
    depth: Annotated[int | None, _option("Layers of lapnet (3), or levels of csa (4).", min=1)] = None,
    placement: Annotated[Placement | None, _option("Of attention in csa; by default, skips.")] = None,
    heads: Annotated[int | None, _option("Of attention in csa; by default, 1.", min=1)] = None,
    side: Annotated[
        int | None, _option("Of the images of csa-pair and csa-sequence (112).", min=16, max=256)
    ] = None,
    frames: Annotated[int | None, _option("In the sequences of csa-sequence (5).", min=3, max=32)] = None,
    folds: Annotated[
        int, typer.Option(min=1, help="Hold out one subject in so many; 1 holds out none.")
    ] = FOLDS,
    cross_validate: Annotated[
        bool, typer.Option("--cross-validate", help="Train once for each fold, into OUTPUT-fold1 and so on.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: DeviceOption = Device.AUTO,
    force: ForceOption = False,
) -> None:
    """Train LAPNet or the attention network. The same command resumes an interrupted run."""
    from mocostream.gadgets.io.staging import Staging, staged
    from mocostream.models.tensors import torch_device
    from mocostream.models.training.data import read_series, split
    from mocostream.models.training.loop import Schedule, Task, train
    from mocostream.models.training.tasks import TASKS

    size = {"width": width, "depth": depth, "placement": placement and placement.value, "heads": heads}
    size |= {"side": side, "frames": frames}
    first = _first_weights(model, start, {name: value for name, value in size.items() if value}, seed)
    recipe = RECIPES[Model(first.model)]
    rate = rate or (FINE_TUNING_RATE if start else recipe.rate)
    schedule = Schedule(steps=steps or recipe.steps, batch=batch or recipe.batch, rate=rate, seed=seed)
    targets = (
        [output.with_stem(f"{output.stem}-fold{n + 1}") for n in range(folds)] if cross_validate else [output]
    )
    inputs = [*(data or []), *([Path(start)] if start else [])]
    Staging(inputs, force).check(targets)
    output.parent.mkdir(parents=True, exist_ok=True)
    series = read_series(data or [])

    checkpoints = [target.with_name(target.name + ".checkpoint") for target in targets]
    tasks: list[Task] = []
    figures = []
    for fold, checkpoint in enumerate(checkpoints):
        training, validation = split(series, folds, fold)
        held_out = ", ".join(sorted({each.subject for each in validation})) or "none, so images are generated"
        print(f"{len(training)} series for training; subjects for validation: {held_out}")
        arrays = [first.arrays[name] for name in sorted(first.arrays)] + [each.frames for each in training]
        digest = sha256(b"".join(sha256(array.tobytes()).digest() for array in arrays)).hexdigest()
        tasks.append(TASKS[first.model](first, training, validation, torch_device(device)))
        for done, loss in train(tasks[-1], schedule, checkpoint, digest):
            print(f"step {done} of {schedule.steps}: loss {loss:.4f}", flush=True)
        figures.append(tasks[-1].validate())

    with staged(targets, inputs, force) as paths:
        for task, path in zip(tasks, paths, strict=True):
            task.weights().write(path)
    for checkpoint in checkpoints:
        checkpoint.unlink()
    for name in dict.fromkeys(name for fold_figures in figures for name in fold_figures):
        values = [each[name] for each in figures if name in each]
        by_fold = f" ({', '.join(f'{value:.4g}' for value in values)})" if cross_validate else ""
        print(f"{name}: {sum(values) / len(values):.4g}{by_fold}")
