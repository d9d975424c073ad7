"""mocostream as an external gadget of a Gadgetron: `run` for <execute>, `command` for <connect>."""

from contextlib import closing
from typing import Any

from mocostream.tools.live.settings import EXTERNAL_PORT, Settings
from mocostream.tools.serve import listening_command

command = listening_command(
    EXTERNAL_PORT, inside_gadgetron=True, summary="Wait for a Gadgetron whose chain has a <connect> element."
)


def run(connection: Any) -> None:
    """Serve `python -m gadgetron`, which has read the configuration and the header, and sends CLOSE.

    The rest is read from the bare socket, because the launcher's own reader never returns at its end.
    """
    from mocostream.gadgets.io.wire import Id, Text
    from mocostream.tools.live.link import Link
    from mocostream.tools.live.noise_store import NoiseStore
    from mocostream.tools.live.pool import Pool
    from mocostream.tools.live.session import Session

    settings, raw = Settings(inside_gadgetron=True), connection.raw_bytes
    link = Link(connection.socket.socket, settings, farewell=b"")
    with closing(Pool(settings)) as pool:
        session = Session("mocostream", link, settings, pool, NoiseStore())
        session.run([Text(Id.CONFIG_TEXT, raw.config), Text(Id.HEADER, raw.header)])
