"""Turning a name, a file or a text into a chain, and refusing one that cannot work."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path, PurePath
from typing import Any, get_args

from pydantic import ValidationError

from mocostream.chains.chain import Chain
from mocostream.chains.description import Description, Entry, Setting, unknown
from mocostream.chains.registry import gadget_class, installed_gadgets
from mocostream.chains.xml_dialect import parse_xml
from mocostream.chains.yaml_dialect import parse_yaml
from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.base import Gadget

SHIPPED = Path(__file__).parent


def shipped_chains() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def load_chain(chain: str | PathLike[str], overrides: Sequence[str] = (), *, trusted: bool = True) -> Chain:
    """Load a shipped chain by name, or a YAML or XML file. Overrides read "gadget.parameter=value".

    A chain that is not `trusted` comes from a server's client: it cannot be a file or touch one.
    """
    name = str(chain)
    if trusted and name not in shipped_chains() and (Path(name).suffix or Path(name).is_file()):
        with Path(name).open("rb") as file:
            return parse_chain(file.read(limits.CHAIN_BYTES + 1), name, overrides)
    return _build(name, _shipped(name), overrides, trusted)


def parse_chain(text: bytes, source: str, overrides: Sequence[str] = (), *, trusted: bool = True) -> Chain:
    """Load a chain from YAML or XML text; `source` names it in messages."""
    if len(text) > limits.CHAIN_BYTES:
        raise Refusal(f"{source}: a chain has at most {limits.CHAIN_BYTES} bytes")
    is_xml = text.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<")
    description = parse_xml(text.lstrip(), source) if is_xml else parse_yaml(text, source)
    if bool(description.base) == bool(description.entries):
        raise Refusal(f"{source}: a chain either lists its gadgets or names a shipped chain to start from")
    if description.base:
        base = _shipped(description.base, f"{source}: ")
        description.entries, description.summary = base.entries, description.summary or base.summary
    name = description.name or description.base or PurePath(source).stem
    return _build(name, description, overrides, trusted)


def _shipped(name: str, place: str = "") -> Description:
    if name not in shipped_chains():
        raise Refusal(place + unknown("chain", name, shipped_chains()))
    return parse_yaml((SHIPPED / f"{name}.yaml").read_bytes(), f"chain {name}")


def _build(name: str, description: Description, overrides: Sequence[str], trusted: bool) -> Chain:
    entries = description.entries
    if len(entries) > limits.CHAIN_GADGETS:
        raise Refusal(f"{entries[-1].place}: a chain has at most {limits.CHAIN_GADGETS} gadgets")
    for entry in entries:
        if entry.gadget not in installed_gadgets():
            raise Refusal(f"{entry.place}: {unknown('gadget', entry.gadget, installed_gadgets())}")
        if len({setting.name for setting in entry.settings}) < len(entry.settings):
            raise Refusal(f"{entry.place}: a parameter of {entry.gadget} is given twice")
    for override in (*description.overrides, *map(_parse_override, overrides)):
        _apply(override, entries)
    for entry in entries:
        for shared in gadget_class(entry.gadget).shares:
            entry.settings[:0] = [each for other in entries for each in other.settings if each.name == shared]
    gadgets = tuple(_instantiate(entry, trusted) for entry in entries)
    _check_order(entries, gadgets)
    return Chain(name, description.summary, tuple(entry.gadget for entry in entries), gadgets)


def _parse_override(text: str) -> Setting:
    name, equals, value = text.partition("=")
    if not equals:
        raise Refusal(f"setting {text[:80]!r}: expected gadget.parameter=value")
    return Setting(name.strip(), value.strip(), f"setting {name.strip()[:80]!r}")


def _apply(override: Setting, entries: list[Entry]) -> None:
    """An override reaches every entry of the gadget that it names."""
    gadget, dot, parameter = override.name.partition(".")
    if not dot:
        raise Refusal(f"{override.place}: expected gadget.parameter, not {override.name[:80]!r}")
    if gadget not in (names := dict.fromkeys(entry.gadget for entry in entries)):
        raise Refusal(f"{override.place}: {unknown('gadget of this chain', gadget, names)}")
    for entry in entries:
        if entry.gadget == gadget:
            entry.settings.append(Setting(parameter, override.value, override.place))


def _instantiate(entry: Entry, trusted: bool) -> Gadget:
    declared = gadget_class(entry.gadget)
    if declared.writes_files and not trusted:
        raise Refusal(f"{entry.place}: a client may not use {entry.gadget}, which writes files")
    settings = {setting.name: setting for setting in entry.settings}
    for name, setting in settings.items():
        if name not in declared.model_fields:
            kind = f"{entry.gadget} parameter"
            raise Refusal(f"{setting.place}: {unknown(kind, name, declared.model_fields)}")
        is_path = _holds_path(declared.model_fields[name].annotation) and _value(setting.value) is not None
        if is_path and not trusted:
            raise Refusal(f"{setting.place}: a client may not set {entry.gadget}.{name}, which is a path")
    try:
        return declared(**{name: _value(setting.value) for name, setting in settings.items()})
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0]) if fault["loc"] else ""
        place = settings[name].place if name in settings else entry.place
        given = f", not {str(settings[name].value)[:80]!r}" if name in settings else ""
        raise Refusal(f"{place}: {entry.gadget}{name and '.'}{name}: {fault['msg']}{given}") from error


def _holds_path(annotation: Any) -> bool:
    is_path = isinstance(annotation, type) and issubclass(annotation, PurePath)
    return is_path or any(map(_holds_path, get_args(annotation)))


def _value(text: str | list[str]) -> str | list[str] | None:
    """Lists and the absent value are spelled alike in YAML, XML and overrides."""
    if isinstance(text, str) and text.startswith("[") and text.endswith("]"):
        return text[1:-1].replace(",", " ").split()
    return None if text in ("", "~", "null") else text


def _check_order(entries: list[Entry], gadgets: tuple[Gadget, ...]) -> None:
    givers = {"readouts": "the input"}
    for entry, gadget in zip(entries, gadgets, strict=True):
        for product in gadget.needs:
            if product not in givers:
                raise Refusal(
                    f"{entry.place}: {entry.gadget} needs {product}; put {_givers_of(product)} before it"
                )
        for product in gadget.precedes:
            if product in givers:
                raise Refusal(
                    f"{entry.place}: {entry.gadget} must come before {givers[product]}, which gives {product}"
                )
        givers = dict.fromkeys(gadget.gives, entry.gadget) | givers
    if "images" not in givers:
        raise Refusal(f"{entries[-1].place}: the chain gives no images; end it with {_givers_of('images')}")


def _givers_of(product: str) -> str:
    names = [name for name in installed_gadgets() if product in gadget_class(name).gives]
    return " or ".join(names) or "a gadget that gives them"
