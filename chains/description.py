"""A chain as a file states it, before any name or value is checked. Both dialects give this."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches


@dataclass(frozen=True)
class Setting:
    name: str
    """This is a parameter of the entry that holds it or, outside any entry, "gadget.parameter"."""
    value: str | list[str]
    place: str
    """Messages name this place, such as "mine.yaml, line 7"."""


@dataclass(frozen=True)
class Entry:
    gadget: str
    settings: list[Setting]
    place: str


@dataclass
class Description:
    """This holds either entries, or the name of a shipped chain to start from; overrides apply to both."""

    summary: str = ""
    entries: list[Entry] = field(default_factory=list)
    base: str = ""
    name: str = ""
    """A chain that travels as text has no file to be named after."""
    overrides: list[Setting] = field(default_factory=list)


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    """Words for a name that does not exist, with the nearest one that does."""
    name, valid = name[:80], list(valid)
    nearest = get_close_matches(name.lower(), valid, 1, 0.5)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(valid) or 'none'}"
    return f"unknown {kind} {name!r}; {hint}"
