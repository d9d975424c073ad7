"""`mocostream batch`: reconstruct a folder of raw files on a Dask cluster."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from mocostream.core.errors import Refusal
from mocostream.tools.console import ChainOption, Device, DeviceOption, ForceOption, SetOption


def command(
    folder: Annotated[Path, typer.Argument(help="A folder of raw files: ISMRMRD, MRD v2 or Siemens .dat.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for NAME.h5 and summary.csv.")],
    chain: ChainOption = "rigid",
    settings: SetOption = None,
    motion: Annotated[bool, typer.Option("--motion", help="Also write NAME.motion.csv.")] = False,
    report: Annotated[bool, typer.Option("--report", help="Also write the report NAME.html.")] = False,
    signal: Annotated[
        bool, typer.Option("--signal", help="Also write the breathing, NAME.signal.csv.")
    ] = False,
    recursive: Annotated[
        bool, typer.Option("--recursive", help="Also read subfolders, and mirror them in the output.")
    ] = False,
    sequence: Annotated[
        Path | None, typer.Option(help="The Pulseq file of all scans; by default NAME.seq, where it exists.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler, not a local cluster.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Local worker processes; the default is one a core.")
    ] = None,
    threads: Annotated[
        int | None,
        typer.Option(min=1, help="Cores for each file; the default is an equal share, or 1 remotely."),
    ] = None,
    device: DeviceOption = Device.AUTO,
    update: Annotated[
        bool, typer.Option("--update", help="Redo what a batch made with another chain, version or input.")
    ] = False,
    force: ForceOption = False,
) -> None:
    """Reconstruct every raw file of a folder. A second run skips what is finished."""
    if not all(map(find_spec, ("distributed", "cryptography"))):
        raise Refusal("batch needs Dask: install the extra mocostream[cluster]")
    if scheduler and workers:
        raise Refusal("--workers sizes a local cluster, so it excludes --scheduler")

    from mocostream.chains.files import without_exports
    from mocostream.chains.loading import load_chain
    from mocostream.gadgets.io.staging import Staging, identity
    from mocostream.tools.batching.jobs import Job, Replace
    from mocostream.tools.batching.run import Batch, with_absolute_paths
    from mocostream.tools.batching.study import SUMMARY, alone_in, is_summary, raw_files, sequence_beside

    loaded, raws = with_absolute_paths(load_chain(chain, settings or [])), raw_files(folder, recursive)
    if identity(output) in map(identity, {folder, *(raw.parent for raw in raws)}):
        raise Refusal(f"{output} holds the inputs, so it cannot take the outputs")
    if sequence and not sequence.is_file():
        raise Refusal(f"{sequence}: there is no such file")
    replace: Replace = "everything" if force else "outdated" if update else "nothing"
    extras = tuple(
        name for name, wanted in {"motion": motion, "report": report, "signal": signal}.items() if wanted
    )
    jobs = [
        Job(
            raw,
            output.absolute() / raw.relative_to(folder.absolute()).with_suffix(".h5"),
            loaded,
            extras,
            replace,
            device.value,
            sequence=sequence.absolute() if sequence else sequence_beside(raw),
        )
        for raw in raws
    ]
    inputs, summary = [Path(chain), *{file for job in jobs for file in job.inputs()}], output / SUMMARY
    Staging(inputs, force or is_summary(summary)).check([summary])
    # These refuse a chain that cannot give the outputs, before the folder is made.
    without_exports(loaded)
    jobs[0].wanted()
    with alone_in(output):
        if not Batch(folder.absolute(), jobs, inputs, summary).run(scheduler, workers, threads):
            raise typer.Exit(1)
