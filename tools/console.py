"""What every command shares: common options, and how trouble reaches the user."""

import atexit
import ctypes
import gc
import os
import platform
import signal
import sys
from contextlib import suppress
from enum import StrEnum
from importlib.util import LazyLoader, find_spec, module_from_spec
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

from mocostream.core.errors import Refusal

INTERRUPTED = 128 + signal.SIGINT
"""This is the status after Ctrl-C or SIGTERM."""
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
MALLOC_SETTINGS = {M_TRIM_THRESHOLD: 64 * 2**20, M_MMAP_THRESHOLD: 32 * 2**20, M_ARENA_MAX: 1}
UNUSED_BY_SCIPY = ("numpy.f2py", "numpy.testing", "numpy.ma", "numpy.polynomial")
"""SciPy copies every name of NumPy, and importing these for that took a sixth of a command's start-up."""


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


ChainOption = Annotated[str, typer.Option("--chain", "-c", help="A shipped chain, or a YAML or XML file.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="GADGET.PARAMETER=VALUE", help="Change one setting; may be repeated."),
]
RawArgument = Annotated[
    Path, typer.Argument(help="Raw data: ISMRMRD, MRD version 2 or Siemens .dat; - is a pipe.")
]
NoiseOption = Annotated[Path | None, typer.Option(help="A raw file that holds the noise measurement.")]
GroupOption = Annotated[
    str | None, typer.Option(help="If RAW holds several scans: the HDF5 group, or the number in a .dat file.")
]
SequenceOption = Annotated[Path | None, typer.Option(help="The Pulseq .seq file that the scan ran.")]
DeviceOption = Annotated[Device, typer.Option(help="Where to compute; auto takes a working GPU.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace existing outputs.")]


def warn(text: object) -> None:
    print(f"warning: {text}", file=sys.stderr)


def tune_interpreter() -> None:
    """Make the settings that suit a process which is ours alone."""
    # Imports make many objects and little garbage, and none is worth collecting at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    keep_freed_memory()
    for name in UNUSED_BY_SCIPY:
        import_on_first_use(name)


def favour_latency() -> None:
    """Let a thread that wants Python's lock wait 0.2 ms for it, and not 5. That costs a tenth more work."""
    sys.setswitchinterval(2e-4)


def keep_freed_memory() -> None:
    """Stop glibc from handing freed arrays back to the system, only to fault them in again.

    With one arena, each thread reuses what the others have freed, which halves the memory of a stack.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, size)


def import_on_first_use(name: str) -> None:
    if name not in sys.modules and (spec := find_spec(name)) and spec.loader:
        spec.loader = loader = LazyLoader(spec.loader)
        module = sys.modules[name] = module_from_spec(spec)
        loader.exec_module(module)
        package, _, part = name.rpartition(".")
        setattr(sys.modules[package], part, module)


def leave_at_once() -> None:
    """Unfinished files have been cleared away by now, but other threads may be deep in native code."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(INTERRUPTED)


def run_app(app: typer.Typer) -> None:
    """Run a command line; a refusal or a file error becomes one line and a non-zero status."""
    app.pretty_exceptions_enable = False
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # file names need not be text
    tune_interpreter()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except KeyboardInterrupt:
        leave_at_once()
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            leave_at_once()
        raise
    except (Refusal, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError as error:
        sys.exit(f"error: out of memory: {error}")
