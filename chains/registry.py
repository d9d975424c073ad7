"""Finding gadgets by name, without importing those that a chain does not use."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import iter_modules

from mocostream.gadgets.base import Gadget

ENTRY_POINT_GROUP = "mocostream.gadgets"
FOLDERS = ("prepare", "motion", "recon", "export")
"""Each module `some_name` in these folders of `gadgets/` holds the gadget `SomeName`; `_name` is a helper."""


@cache
def installed_gadgets() -> dict[str, EntryPoint]:
    """Give the shipped gadgets, then those of other packages, which cannot replace a shipped one."""
    found = {}
    for folder in FOLDERS:
        for _, name, _ in iter_modules([str(Path(__file__).parents[1] / "gadgets" / folder)]):
            if not name.startswith("_"):
                target = f"mocostream.gadgets.{folder}.{name}:{name.title().replace('_', '')}"
                found[name] = EntryPoint(name, target, ENTRY_POINT_GROUP)
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        found.setdefault(entry.name, entry)
    return found


def gadget_class(name: str) -> type[Gadget]:
    return installed_gadgets()[name].load()
