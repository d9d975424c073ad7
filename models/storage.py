"""Weights on disk: safetensors files whose metadata name the model and its size."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from mocostream.core.errors import Refusal

SHIPPED = Path(__file__).with_name("weights")


@dataclass(frozen=True, eq=False)
class Weights:
    model: str
    size: dict[str, Any]
    """These keyword arguments build a network to hold `arrays`."""
    arrays: dict[str, np.ndarray]

    def write(self, path: Path) -> None:
        arrays = {name: array.copy(order="C") for name, array in self.arrays.items()}
        path.write_bytes(save(arrays, {"mocostream": json.dumps({"model": self.model, "size": self.size})}))


def load_weights(model: str, path: Path | None = None) -> Weights:
    """Read the weights in `path`, or the shipped ones. A file is read again only if it has changed.

    A name such as "lapnet" also admits the other architectures of its family, such as "lapnet-cnn".
    """
    path = path or SHIPPED / f"{model}.safetensors"
    if not path.is_file():
        raise Refusal(f"{path}: there is no such file of weights")
    weights = _read(path, path.stat().st_mtime_ns)
    if model not in (weights.model, weights.model.partition("-")[0]):
        raise Refusal(f"{path} holds weights for {weights.model}, not for {model}")
    return weights


@lru_cache(maxsize=8)
def _read(path: Path, _changed: int) -> Weights:
    try:
        with safe_open(path, "np") as file:
            about = json.loads((file.metadata() or {})["mocostream"])
        weights = Weights(about["model"], about["size"], load_file(path))
    except (SafetensorError, KeyError, ValueError) as error:
        raise Refusal(f"{path} does not hold weights from `mocostream train`") from error
    if not all(np.isfinite(array).all() for array in weights.arrays.values()):
        raise Refusal(f"{path}: some weights are not finite")
    return weights
