"""`mocostream replay --to`: send a raw file to a server, and save the images that come back."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.formats.mrd import write_records
from mocostream.gadgets.io.hdf5 import new_hdf5
from mocostream.gadgets.io.image_record import ImageRecord, parse_meta
from mocostream.gadgets.io.outputs import image_format
from mocostream.gadgets.io.sources import input_files, open_raw
from mocostream.gadgets.io.spool import Spool
from mocostream.gadgets.io.staging import Staging, existing_folder
from mocostream.gadgets.messages import Key
from mocostream.tools.live.client import play
from mocostream.tools.live.output import SUPERSEDES
from mocostream.tools.progress import ScanProgress


def replay_remotely(
    raw: Path,
    to: str,
    chain: str,
    output: Path | None,
    *,
    settings: Sequence[str],
    noise: Path | None,
    group: str | None,
    force: bool,
    realtime: bool,
    sequence: Path | None = None,
) -> None:
    if output is None or image_format(output) != "mrd":
        raise Refusal("a server's images are saved as it sends them: --to needs -o OUT.h5")
    with Staging(input_files(raw, noise, sequence, chain), force) as staging:
        staging.check([output])
        spool: Spool[ImageRecord] = Spool(existing_folder(output))
        with (
            closing(spool),
            open_raw(raw, noise, group, sequence) as scan,
            ScanProgress(f"{chain} on {to}") as progress,
        ):
            tickets: dict[tuple[int, Key, int], list[int]] = defaultdict(list)
            for message in play(to, chain, scan, overrides=settings, realtime=realtime):
                progress.watch(message, scan)
                if isinstance(message, ImageRecord):
                    place = (
                        int(message.head["image_series_index"]),
                        key_of(message),
                        int(message.head["image_index"]),
                    )
                    if SUPERSEDES in parse_meta(message.meta):
                        tickets[place].clear()
                    tickets[place].append(spool.put(message))
            with new_hdf5(staging.path(output)) as file:
                in_order = (ticket for place in sorted(tickets) for ticket in tickets[place])
                write_records(file, scan.header, map(spool.get, in_order))
    print(f"{chain} on {to}: wrote {output}")


def key_of(record: ImageRecord) -> Key:
    encoding = "".join(parse_meta(record.meta).get("mocostream_encoding", ()))
    return Key(
        int(encoding) if encoding.isdecimal() else 0, *(int(record.head[name]) for name in Key._fields[1:])
    )
