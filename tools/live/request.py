"""From what a client sends to the chain and the form of output that it asks for."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from mocostream.chains.chain import Chain
from mocostream.chains.loading import load_chain, parse_chain, shipped_chains
from mocostream.chains.xml_dialect import as_text
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.wire import Id, Text
from mocostream.tools.live.open_recon import dotted
from mocostream.tools.live.output import PREFIX, Output, split_output
from mocostream.tools.live.settings import Settings

DEFAULT_NAMES = ("", "default", "openrecon", "mocostream", "invertcontrast")
"""These stand for the server's own chain. The last is what python-ismrmrd-server's client sends unasked."""
MAX_PARAMETERS = 256


@dataclass(frozen=True)
class Plan:
    chain: Chain
    output: Output
    ignored: tuple[str, ...]
    """These JSON parameters are not ours."""


def plan(config: Text | None, parameters: bytes, settings: Settings) -> Plan:
    """`config` is a chain's name or text, and `parameters` is FIRE's JSON; both may be absent."""
    values = dotted(_json_parameters(parameters))
    name, text, overrides = "", b"", list[str]()
    if renamed := [value for key in ("customconfig", "config") if (value := values.pop(key, ""))]:
        name = renamed[0]
    elif config and config.id == Id.CONFIG_NAME:
        name = str(config)
    elif config:
        text, overrides = _without_output(config.body)
    overrides += [f"{key}={value}" for key, value in values.items() if "." in key]
    output, _ = split_output([*settings.overrides, *overrides])
    if settings.inside_gadgetron and output.pixels == "int16":
        raise Refusal("Gadgetron cannot pass on int16 images; set output.pixels to uint16")
    theirs = split_output(overrides)[1]
    if text:
        chain = parse_chain(text, "client", theirs, trusted=False)
    else:
        chain = _named(name.strip(), theirs, settings)
    if output.pixels == "complex64":
        chain = chain.updated(lambda gadget: {"complex": True} if hasattr(gadget, "complex") else {})
    return Plan(chain, output, tuple(key[:80] for key, value in values.items() if value and "." not in key))


def _named(name: str, overrides: list[str], settings: Settings) -> Chain:
    name = re.sub(r"^mocostream_|\.(xml|yaml)$", "", name)
    if name not in (*DEFAULT_NAMES, Path(settings.chain).stem):
        return load_chain(name, overrides, trusted=False)
    operators = split_output(settings.overrides)[1]
    if not overrides:
        return load_chain(settings.chain, operators)
    if settings.chain in shipped_chains():
        return load_chain(settings.chain, operators + overrides, trusted=False)
    file = Path(settings.chain)
    return parse_chain(file.read_bytes(), file.name, operators + overrides, trusted=False)


def _json_parameters(text: bytes) -> dict[str, str]:
    try:
        values = json.loads(text).get("parameters", {}) if text else {}
        if not isinstance(values, dict) or len(values) > MAX_PARAMETERS:
            raise ValueError(f'"parameters" must be an object of at most {MAX_PARAMETERS} entries')
        return {key: as_text(value) for key, value in values.items()}
    except (ValueError, RecursionError) as error:
        raise Refusal(f"the JSON parameters cannot be read: {error}") from error


def _without_output(text: bytes) -> tuple[bytes, list[str]]:
    """Take the `output.` properties out of an XML chain. No text is left if it names no chain."""
    if re.fullmatch(rb"\s*(<\?xml[^>]*>\s*)?", text):
        return b"", []
    try:
        root = ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError):
        return text, []
    found = []
    for parent in root.iter():
        kept = []
        for child in parent:
            name, value = (child.get(part, child.findtext(f"{{*}}{part}", "")) for part in ("name", "value"))
            if child.tag.endswith("property") and name.strip().startswith(PREFIX):
                found.append(f"{name}={value}")
            else:
                kept.append(child)
        parent[:] = kept
    try:
        return ElementTree.tostring(root) if len(root) else b"", found
    except RecursionError:
        raise Refusal("the chain's XML is nested too deeply") from None
