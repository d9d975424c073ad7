"""`mocostream anonymise`: copy a raw file without its identifiers."""

from pathlib import Path
from typing import Annotated

import typer

from mocostream.core.errors import Refusal
from mocostream.tools.console import ForceOption


def command(
    raw: Annotated[Path, typer.Argument(help="Raw data in any format that replay reads.")],
    output: Annotated[Path, typer.Argument(help="The copy, as ISMRMRD: NAME.h5.")],
    noise: Annotated[Path | None, typer.Option(help="A raw file whose noise goes into the copy.")] = None,
    group: Annotated[str | None, typer.Option(help="Which scan to copy, if RAW holds several.")] = None,
    sequence: Annotated[Path | None, typer.Option(help="The Pulseq .seq file that the scan ran.")] = None,
    force: ForceOption = False,
) -> None:
    """Copy a scan to ISMRMRD without names, dates, numbers of records, or free text."""
    from mocostream.gadgets.io.anonymous import anonymous
    from mocostream.gadgets.io.raw_file import write_raw
    from mocostream.gadgets.io.sources import input_files, open_raw
    from mocostream.gadgets.io.staging import staged

    if output.suffix.lower() not in (".h5", ".hdf5", ".mrd"):
        raise Refusal(f"{output}: the copy is an ISMRMRD file, so end its name in .h5")
    with (
        staged([output], input_files(raw, noise, sequence), force) as (temporary,),
        open_raw(raw, noise, group, sequence) as scan,
    ):
        write_raw(temporary, anonymous(scan))
    print(f"wrote {output}. It still shows the anatomy, and a face can be rendered from a scan of a head.")
