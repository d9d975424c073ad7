"""The PyTorch networks by the name in a weights file, and the way between the two."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch

from mocostream.core.errors import Refusal
from mocostream.models.lapnet_cnn import LapnetCnn
from mocostream.models.published_unet import PairNetwork, SequenceNetwork
from mocostream.models.storage import Weights
from mocostream.models.unet import UNet

NETWORKS: dict[str, Callable[..., Any]] = {
    "csa": UNet,
    "csa-pair": PairNetwork,
    "csa-sequence": SequenceNetwork,
    "lapnet-cnn": LapnetCnn,
}
"""Each is a module that keeps its keyword arguments as `size`."""


def untrained(model: str, seed: int, **size: Any) -> Weights:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return weights_of(model, NETWORKS[model](**size))


def weights_of(model: str, network: Any) -> Weights:
    arrays = {name: each.cpu().numpy() for name, each in network.state_dict().items()}
    return Weights(model, network.size, arrays)


def network_of(weights: Weights, device: str) -> Any:
    try:
        network = NETWORKS[weights.model](**weights.size)
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.arrays.items()})
    except (RuntimeError, TypeError) as error:
        raise Refusal(f"the weights do not fit a {weights.model} of the size {weights.size}") from error
    return network.to(device, memory_format=torch.channels_last).eval()


loaded = lru_cache(maxsize=4)(network_of)
"""Its networks are shared, so they must not be trained."""
