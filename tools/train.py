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
    CSA = "csa"


class Placement(StrEnum):
    BEFORE = "before"
    SKIPS = "skips"
    AFTER = "after"
    NONE = "none"


@dataclass(frozen=True)
class Recipe:
    """This tells how the shipped weights were trained."""

    steps: int
    batch: int
    rate: float


RECIPES = {Model.LAPNET: Recipe(3000, 6, 3e-3), Model.CSA: Recipe(5000, 8, 3e-3)}
FINE_TUNING_RATE = 3e-4
FOLDS = 5


def _option(text: str, **limits: Any) -> Any:
    return typer.Option(help=text, show_default=False, **limits)


def _first_weights(model: Model, start: str | None, size: dict[str, Any], seed: int) -> "Weights":
    from mocostream.models import csa, lapnet
    from mocostream.models.storage import load_weights

    if model is Model.LAPNET and size.keys() & {"placement", "heads"}:
        raise Refusal("--placement and --heads are settings of csa, not of lapnet")
    if model is Model.CSA and size.get("depth", 1) > 5:
        raise Refusal("csa has at most 5 levels, since it is trained on crops of 96 pixels")
    if start is None:
        return (lapnet if model is Model.LAPNET else csa).untrained(seed, **size)
    if size:
        raise Refusal(f"--start fixes the network's size, so --{next(iter(size))} cannot be set")
    return load_weights(model.value, None if start == "shipped" else Path(start))


def command(
    model: Annotated[Model, typer.Argument(help="The network.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The weights, a .safetensors file.")],
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Files and folders of .npy, .npz or NIfTI images. Without any, images are generated."
        ),
    ] = None,
    start: Annotated[str | None, _option("Fine-tune these weights: a file, or 'shipped'.")] = None,
    steps: Annotated[
        int | None, _option("Optimiser steps; by default as for the shipped weights.", min=1)
    ] = None,
    batch: Annotated[int | None, _option("Pairs or frames in a step.", min=2)] = None,
    rate: Annotated[float | None, _option("The highest learning rate.", min=0)] = None,
    width: Annotated[int | None, _option("Channels: 96 in lapnet, 16 at the top of csa.", min=2)] = None,
    depth: Annotated[int | None, _option("Layers of lapnet (3), or levels of csa (4).", min=1)] = None,
    placement: Annotated[Placement | None, _option("Of attention in csa; by default, skips.")] = None,
    heads: Annotated[int | None, _option("Of attention in csa; by default, 1.", min=1)] = None,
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
    from mocostream.models.training.csa_task import CsaTask
    from mocostream.models.training.data import read_series, split
    from mocostream.models.training.lapnet_task import LapnetTask
    from mocostream.models.training.loop import Schedule, Task, train

    size = {"width": width, "depth": depth, "placement": placement and placement.value, "heads": heads}
    first = _first_weights(model, start, {name: value for name, value in size.items() if value}, seed)
    recipe = RECIPES[model]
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
        kind = LapnetTask if model is Model.LAPNET else CsaTask
        tasks.append(kind(first, training, validation, torch_device(device)))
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
