"""Choosing between the CPU and a GPU, and moving shots there."""

from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

from mocostream.core.arrays import to_host
from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Message, Motion, Shot


@cache
def gpu_fault() -> str:
    """Tell why no GPU can be used, or "" if one can."""
    for library in ("CuPy", "SigPy"):
        if find_spec(library.lower()) is None:
            return f"{library} is not installed"
    try:
        cupy = import_module("cupy")
        float(cupy.fft.fft(cupy.ones(4, cupy.complex64)).real.sum())
    except Exception as error:  # drivers and CUDA libraries fail in many ways
        return f"CuPy cannot use a GPU ({str(error).strip().partition(chr(10))[0]})"
    return ""


def choose_device(wanted: str) -> Literal["cpu", "cuda"]:
    """Settle "auto", "cpu" or "cuda"."""
    if wanted not in ("auto", "cpu", "cuda"):
        raise Refusal(f"the device is auto, cpu or cuda, not {wanted!r}")
    if wanted == "cuda" and gpu_fault():
        raise Refusal(f"device cuda needs a CUDA GPU and the extra mocostream[gpu]: {gpu_fault()}")
    return "cpu" if wanted == "cpu" or gpu_fault() else "cuda"


def release_memory(wanted: str) -> None:
    """Hand the GPU's memory that CuPy keeps in reserve back to the driver, for other processes."""
    if choose_device(wanted) == "cuda":
        import_module("cupy").get_default_memory_pool().free_all_blocks()


def on_device(message: Message, device: str) -> Message:
    """Move the arrays of a shot or an estimate to "cuda" or to the "cpu"."""
    if not isinstance(message, Shot | Motion):
        return message
    move: Any = import_module("cupy").asarray if device == "cuda" else to_host
    names = ("data", "k", "measured", "colouring", "maps") if isinstance(message, Shot) else ("residue",)
    arrays = {name: getattr(message, name) for name in names}
    return replace(message, **{name: move(array) for name, array in arrays.items() if array is not None})
