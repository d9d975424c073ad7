"""Sending the arrays of several images through one call of an array function.

A gadget sees one image, and calls `in_batch`. The runner gathers the calls that are alike, and makes one
call with a leading batch axis on every array. Outside the runner, a batch holds one image.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from mocostream.core.arrays import namespace

P = ParamSpec("P")
R = TypeVar("R")

CHEAP_COPY = 2**18
"""Copying this many bytes takes no longer than finding out whether there is any need."""


class Batchable:
    """A dataclass of this kind holds the arrays of one image or, with a leading axis on each, of a batch."""


def _is_array(value: object) -> bool:
    return hasattr(value, "ndim")


def _parts(value: Any) -> Sequence[Any] | None:
    if isinstance(value, Batchable):
        return list(vars(value).values())
    return value if type(value) is tuple else None


def _leaves(value: Any) -> list[Any]:
    parts = _parts(value)
    return [value] if parts is None else [leaf for part in parts for leaf in _leaves(part)]


def _mapped(change: Callable[..., Any], *values: Any) -> Any:
    """Apply `change` to the corresponding arrays of values of one structure, and keep all else."""
    if (parts := _parts(values[0])) is None:
        return change(*values) if _is_array(values[0]) else values[0]
    parts = [_mapped(change, *each) for each in zip(*map(_parts, values), strict=True)]
    return tuple(parts) if type(values[0]) is tuple else type(values[0])(*parts)


@dataclass(eq=False)
class Call:
    """This is one image's call of a function."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    settings: dict[str, Any]

    def __post_init__(self) -> None:
        leaves = _leaves(self.arguments)
        self.nbytes = sum(leaf.nbytes for leaf in leaves if _is_array(leaf))
        self.signature = (
            self.function,
            *self.settings.items(),
            *((type(leaf), leaf.shape, leaf.dtype) if _is_array(leaf) else leaf for leaf in leaves),
        )
        """Calls of equal signature can run together."""


def _stacked(*arrays: Any) -> Any:
    """Join arrays along a new first axis. Those that an earlier batch gave still lie side by side."""
    if len(arrays) == 1:
        return arrays[0][None]
    whole = getattr(arrays[0], "base", None)
    if (
        isinstance(whole, np.ndarray)
        and whole.nbytes > CHEAP_COPY
        and whole.shape == (len(arrays), *arrays[0].shape)
    ):
        pairs = zip(arrays, whole, strict=True)
        if all(array.__array_interface__ == row.__array_interface__ for array, row in pairs):
            return whole
    return namespace(arrays[0]).stack(arrays)


def run_together(calls: Sequence[Call]) -> list[Any]:
    """Give the result of each of these calls, which have one signature."""
    first = calls[0]
    result = first.function(*_mapped(_stacked, *(call.arguments for call in calls)), **first.settings)
    return [_mapped(lambda array, index=index: array[index], result) for index in range(len(calls))]


EXECUTOR: ContextVar[Callable[[Call], Any]] = ContextVar(
    "executor", default=lambda call: run_together([call])[0]
)
"""The runner sets this for each image."""


def in_batch(function: Callable[P, R], /, *arguments: P.args, **settings: P.kwargs) -> R:
    """Call `function`, which takes and gives arrays with a leading batch axis, on those of one image.

    The positional arguments and the result may hold arrays and NumPy scalars, also within tuples and
    `Batchable` dataclasses. All other values must be hashable, and are shared by the batch.
    """
    return EXECUTOR.get()(Call(function, arguments, settings))


def each_image(values: Any, like: Any) -> Any:
    """Shape one number for each image of a batch, so that it broadcasts against `like` on its device."""
    values = namespace(like).asarray(values, np.float32)
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))
