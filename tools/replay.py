"""`mocostream replay`: run a chain over a raw file."""

from pathlib import Path
from typing import Annotated

import typer

from mocostream.core.errors import Refusal
from mocostream.tools.console import (
    ChainOption,
    Device,
    DeviceOption,
    ForceOption,
    GroupOption,
    NoiseOption,
    RawArgument,
    SequenceOption,
    SetOption,
    run_app,
)

FileOption = Path | None


def command(
    raw: RawArgument,
    chain: ChainOption = "rigid",
    output: Annotated[
        FileOption,
        typer.Option(
            "--output", "-o", help="The images: OUT.h5, OUT.nii, OUT.nii.gz, OUT.cfl, or a folder for DICOM."
        ),
    ] = None,
    motion: Annotated[FileOption, typer.Option(help="A CSV file for each shot's pose and weight.")] = None,
    fields: Annotated[FileOption, typer.Option(help="A .npy file for the displacement fields.")] = None,
    report: Annotated[FileOption, typer.Option(help="An HTML file for the operator's report.")] = None,
    kspace: Annotated[
        FileOption, typer.Option(help="K.h5 or K.cfl for the motion-corrected samples.")
    ] = None,
    signal: Annotated[
        FileOption, typer.Option(help="A CSV file for the breathing and heartbeat of a gated scan.")
    ] = None,
    settings: SetOption = None,
    device: DeviceOption = Device.AUTO,
    threads: Annotated[int | None, typer.Option(min=1, help="Cores to use; the default is all.")] = None,
    noise: NoiseOption = None,
    group: GroupOption = None,
    sequence: SequenceOption = None,
    poses: Annotated[
        FileOption, typer.Option(help="A CSV file of poses, used in place of the tracker's.")
    ] = None,
    force: ForceOption = False,
    to: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Let a server run the chain, and save its images.")
    ] = None,
    realtime: Annotated[bool, typer.Option("--realtime", help="With --to: send at the scan's pace.")] = False,
) -> None:
    """Reconstruct one raw file."""
    if to is not None:
        from mocostream.tools.remote_replay import replay_remotely

        if motion or fields or report or kspace or signal or poses or threads or device != Device.AUTO:
            raise Refusal(
                "a server computes as it is set up and sends only images: "
                "--to excludes --motion, --fields, --report, --kspace, --signal, --poses, --device "
                "and --threads"
            )
        replay_remotely(
            raw,
            to,
            chain,
            output,
            settings=settings or [],
            noise=noise,
            group=group,
            sequence=sequence,
            force=force,
            realtime=realtime,
        )
        return
    if realtime:
        raise Refusal("--realtime sets the pace for a server, so it needs --to HOST:PORT")

    from mocostream.chains.device import choose_device
    from mocostream.chains.files import reconstruct_file
    from mocostream.chains.loading import load_chain
    from mocostream.chains.recorded_poses import load_with_poses
    from mocostream.gadgets.io.outputs import Outputs
    from mocostream.tools.progress import ScanProgress

    loaded = load_with_poses(chain, settings or [], poses) if poses else load_chain(chain, settings or [])
    taken = choose_device(device)
    with ScanProgress(f"{loaded.name} on {taken}") as progress:
        finished = reconstruct_file(
            raw,
            loaded,
            Outputs(output, motion, fields, report, kspace, signal),
            noise=noise,
            group=group,
            sequence=sequence,
            device=taken,
            threads=threads,
            force=force,
            protect=[chain] if Path(chain).is_file() else [],
            watch=progress.watch,
        )
    progress.warn_once(finished.summary.warnings)
    print(f"{loaded.name} on {taken}: {finished.summary}")
    written = dict.fromkeys(path.parent if path.suffix == ".dcm" else path for path in finished.files)
    print("wrote", ", ".join(map(str, written)))


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command()(command)
    run_app(app)
