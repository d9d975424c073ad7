"""Chains in Gadgetron's XML dialect, current and legacy."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from mocostream.chains.chain import Chain
from mocostream.chains.description import Description, Entry, Setting, unknown
from mocostream.core.errors import Refusal

ROOTS = ("configuration", "gadgetronStreamConfiguration")
GADGETRONS_OWN = ("version", "readers", "writers", "reader", "writer", "execute", "connect")
"""These elements tell Gadgetron how to reach a chain, and mean nothing within it."""
CONTAINERS = ("stream", "external", "configuration")


def parse_xml(text: bytes, source: str) -> Description:
    """Read a chain, also where it stands in the `<configuration>` of an `<external>` element."""
    try:
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise Refusal(f"{source}: not well-formed XML: {error}") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag not in ROOTS:
        raise Refusal(f"{source}: {unknown('root element', root.tag, ROOTS)}")

    description, labelled = Description(), {}
    waiting = list(reversed(root))
    while waiting:
        element = waiting.pop()
        if element.tag in CONTAINERS:
            waiting.extend(reversed(element))
        elif element.tag == "description":
            description.summary = " ".join((element.text or "").split())
        elif element.tag == "gadget":
            entry = _entry(element, f"{source}, gadget {len(description.entries) + 1}")
            description.entries.append(entry)
            labelled[element.findtext("name", "").strip() or element.findtext("classname", "").strip()] = (
                entry
            )
        elif element.tag == "property":
            setting = _setting(element, source)
            if setting.name == "chain":
                description.base = str(setting.value)
            elif setting.name == "name":
                description.name = str(setting.value)[:80]
            else:
                description.overrides.append(setting)
        elif element.tag not in GADGETRONS_OWN:
            raise Refusal(f"{source}: {unknown('element', element.tag, ('gadget', 'property', *CONTAINERS))}")
    _resolve_references(description.entries, labelled)
    return description


def _entry(element: Element, place: str) -> Entry:
    for child in element:
        if child.tag not in (parts := ("name", "dll", "classname", "property")):
            raise Refusal(f"{place}: {unknown('element', child.tag, parts)}")
    classname = element.findtext("classname", "").strip()
    if not classname:
        raise Refusal(f"{place}: a gadget needs a <classname>")
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", classname).lower()
    return Entry(name, [_setting(child, place) for child in element.iterfind("property")], place)


def _setting(element: Element, place: str) -> Setting:
    def part(name: str) -> str:
        found = [text for text in (element.get(name), element.findtext(name)) if text is not None]
        if len(found) != 1:
            raise Refusal(f"{place}: a property needs one {name}, as an attribute or as an element")
        return found[0].strip()

    return Setting(part("name"), part("value"), place)


def _resolve_references(entries: list[Entry], labelled: dict[str, Entry]) -> None:
    """Replace each value `p@G` by property p of the gadget named G."""
    stated = {
        f"{setting.name}@{label}": setting.value
        for label, entry in labelled.items()
        for setting in entry.settings
    }
    for entry in entries:
        entry.settings[:] = [
            Setting(setting.name, stated.get(str(setting.value), setting.value), setting.place)
            for setting in entry.settings
        ]


def gadget_elements(chain: Chain) -> list[Element]:
    """Give the chain's gadgets, each with the settings that the chain states."""
    elements = []
    for name, gadget in chain.steps:
        element = Element("gadget")
        SubElement(element, "dll").text = "mocostream"
        SubElement(element, "classname").text = name
        for parameter, value in gadget.model_dump(mode="json", exclude_unset=True).items():
            SubElement(element, "property", name=parameter, value=as_text(value))
        elements.append(element)
    return elements


def as_text(value: object) -> str:
    """Give a parameter's value as a chain file or `--set` spells it."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_text, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
