"""The task that trains each network, by the name in its weights file."""

from collections.abc import Callable, Sequence

from mocostream.models.storage import Weights
from mocostream.models.training.csa_task import CsaTask
from mocostream.models.training.data import Series
from mocostream.models.training.lapnet_cnn_task import LapnetCnnTask
from mocostream.models.training.lapnet_task import LapnetTask
from mocostream.models.training.loop import Task
from mocostream.models.training.published_unet_task import PublishedUnetTask

TASKS: dict[str, Callable[[Weights, Sequence[Series], Sequence[Series], str], Task]] = {
    "lapnet": LapnetTask,
    "lapnet-cnn": LapnetCnnTask,
    "csa": CsaTask,
    "csa-pair": PublishedUnetTask,
    "csa-sequence": PublishedUnetTask,
}
"""Each takes the first weights, the series for training and for validation, and PyTorch's device."""
