"""The files with which a Gadgetron runs our chains. As a script, it writes the shipped ones to a folder."""

import sys
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mocostream.chains.loading import load_chain, shipped_chains
from mocostream.chains.xml_dialect import gadget_elements

ENTRY_MODULE = "mocostream.tools.external"
GUARD_MODULE = "mocostream_gadget"
GUARD_SOURCE = f'''"""From `mocostream deploy`. Reports a failed import, which would look like success."""

import struct


def run(connection):
    try:
        from {ENTRY_MODULE} import run

        run(connection)
    except Exception as error:
        text = f"mocostream cannot start: {{error!r}}".encode()
        connection.socket.write(struct.pack("<HQ", 8, len(text)) + text)
        # Gadgetron answers with CLOSE. Leaving before that would reset the connection and lose the error.
        connection.socket.socket.settimeout(2)
        try:
            while connection.socket.socket.recv(2**20):
                pass
        except OSError:
            pass
'''
CLASSES = {
    "reader": [
        ("gadgetron_mricore", "GadgetIsmrmrdAcquisitionMessageReader"),
        ("gadgetron_mricore", "GadgetIsmrmrdWaveformMessageReader"),
    ],
    "writer": [("gadgetron_core_writers", "ImageWriter")],
}
"""Unlike the core's reader, this one unpacks compressed readouts."""


def execute(module: str = ENTRY_MODULE) -> Element:
    return Element("execute", type="python", name=module, target="run")


def connect(host: str, port: int) -> Element:
    return Element("connect", address=host, port=str(port))


def file_name(chain: str) -> str:
    return f"mocostream_{Path(chain).stem}.xml"


def gadgetron_xml(chain: str, overrides: Sequence[str], action: Element) -> bytes:
    """Write a Gadgetron chain. A shipped chain is named, so it follows updates; a file is spelled out."""
    root = Element("configuration")
    SubElement(root, "version").text = "2"
    for kind, classes in CLASSES.items():
        group = SubElement(root, f"{kind}s")
        for library, name in classes:
            entry = SubElement(group, kind)
            SubElement(entry, "dll").text = library
            SubElement(entry, "classname").text = name
    external = SubElement(SubElement(root, "stream"), "external")
    external.append(action)
    inner = SubElement(external, "configuration")
    if chain in shipped_chains():
        SubElement(inner, "property", name="chain", value=chain)
    else:
        loaded = load_chain(chain)
        SubElement(inner, "property", name="name", value=loaded.name)
        inner.extend(gadget_elements(loaded))
    for override in overrides:
        name, _, value = override.partition("=")
        SubElement(inner, "property", name=name.strip(), value=value.strip())
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True) + b"\n"


if __name__ == "__main__":
    for shipped in shipped_chains():
        Path(sys.argv[1], file_name(shipped)).write_bytes(gadgetron_xml(shipped, [], execute()))
