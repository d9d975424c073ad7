"""The libraries that are installed as extras."""

from importlib import import_module
from types import ModuleType

from mocostream.core.errors import Refusal


def library(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module, or refuse with the name of the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise Refusal(f"to read {purpose}, install mocostream[{extra}] ({error})") from error
