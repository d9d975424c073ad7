"""`mocostream anonymise`: copy a raw file without its identifiers."""

from pathlib import Path
from typing import Annotated

import typer

from mocostream.core.errors import Refusal
from mocostream.tools.console import ForceOption, GroupOption, NoiseOption, RawArgument, SequenceOption


def command(
    raw: RawArgument,
    output: Annotated[Path, typer.Argument(help="The copy, as ISMRMRD: NAME.h5.")],
    noise: NoiseOption = None,
    group: GroupOption = None,
    sequence: SequenceOption = None,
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
