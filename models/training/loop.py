"""The training loop that all networks share."""

import pickle
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from mocostream.core.errors import Refusal
from mocostream.models.storage import Weights

CHECKPOINT_EVERY = 50
WARM_UP_SHARE = 0.03


class Task(Protocol):
    """This is a network with its data."""

    @property
    def network(self) -> torch.nn.Module: ...

    def loss(self, rng: np.random.Generator, batch: int) -> torch.Tensor:
        """Give it for a fresh batch, which depends on `rng` alone."""

    def weights(self) -> Weights: ...

    def validate(self) -> dict[str, float]:
        """Figures on the held-out subjects, by name."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    batch: int
    rate: float
    seed: int

    def rate_at(self, step: int) -> float:
        """Give a short warm-up, then a straight decline to 0."""
        return self.rate * min((step + 1) / (WARM_UP_SHARE * self.steps + 1), 1 - step / self.steps)


def _resume(checkpoint: Path, run: dict[str, Any]) -> dict[str, Any]:
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        changed = [name for name in run if state["run"].get(name) != run[name]]
    except (RuntimeError, pickle.UnpicklingError, EOFError, KeyError, IndexError, TypeError) as error:
        raise Refusal(f"{checkpoint} is not a checkpoint of `mocostream train`") from error
    if changed:
        raise Refusal(
            f"{checkpoint} is from a run with other settings ({', '.join(changed)}); delete it to start anew"
        )
    return state


def train(task: Task, schedule: Schedule, checkpoint: Path, data: str) -> Iterator[tuple[int, float]]:
    """Run the schedule, giving the steps done and their mean loss at each checkpoint.

    An existing checkpoint is resumed, to the same end as an unbroken run. `data` stands for the data and
    the first weights, which must not have changed.
    """
    run = asdict(schedule) | {"model": task.weights().model, "size": task.weights().size, "data": data}
    optimiser = torch.optim.AdamW(task.network.parameters(), betas=(0.9, 0.99), weight_decay=0.01)
    done, losses = 0, []
    if checkpoint.exists():
        state = _resume(checkpoint, run)
        task.network.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["done"]
    task.network.train()
    for step in range(done, schedule.steps):
        optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
        optimiser.zero_grad()
        loss = task.loss(np.random.default_rng([schedule.seed, step]), schedule.batch)
        loss.backward()
        if not torch.nn.utils.clip_grad_norm_(task.network.parameters(), 1.0).isfinite():
            raise Refusal(f"training diverged at step {step + 1}; try a lower --rate")
        optimiser.step()
        losses.append(loss.item())
        if (step + 1) % CHECKPOINT_EVERY == 0 or step + 1 == schedule.steps:
            unfinished = checkpoint.with_name(checkpoint.name + ".partial")
            state = {"network": task.network.state_dict(), "optimiser": optimiser.state_dict()}
            torch.save(state | {"run": run, "done": step + 1}, unfinished)
            unfinished.replace(checkpoint)
            yield step + 1, float(np.mean(losses))
            losses = []
    task.network.eval()
