"""`mocostream serve`: an MRD server in the place of a Gadgetron or FIRE server."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from mocostream.tools.console import Device, DeviceOption, SetOption
from mocostream.tools.live.settings import LOOPBACK, SERVE_PORT, Settings


def listening_command(default_port: int, *, inside_gadgetron: bool, summary: str) -> Callable[..., None]:
    def command(
        port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free port.")] = default_port,
        host: Annotated[
            str, typer.Option(help="The address to listen on. MRD has no login and no encryption.")
        ] = LOOPBACK,
        chain: Annotated[
            str, typer.Option("--chain", "-c", help="The name or file to run when a client names no chain.")
        ] = Settings.chain,
        overrides: SetOption = None,
        device: DeviceOption = Device.AUTO,
        record: Annotated[
            Path | None, typer.Option(metavar="DIR", help="Keep each scan's raw data in this folder.")
        ] = None,
        max_scans: Annotated[
            int, typer.Option(min=1, max=128, help="How many scans may run side by side.")
        ] = Settings.max_scans,
        stall: Annotated[
            float, typer.Option(min=0.1, max=86400, help="Seconds of silence that end a connection.")
        ] = Settings.stall_s,
        time_limit: Annotated[
            float, typer.Option(min=0.1, max=86400, help="Seconds that one connection may last.")
        ] = Settings.time_limit_s,
    ) -> None:
        from mocostream.tools.live.server import serve

        settings = Settings(
            chain=chain,
            overrides=tuple(overrides or ()),
            device=device.value,
            inside_gadgetron=inside_gadgetron,
            record=record,
            max_scans=max_scans,
            stall_s=stall,
            time_limit_s=time_limit,
        )
        serve(host, port, settings)

    command.__doc__ = summary
    return command


command = listening_command(
    SERVE_PORT, inside_gadgetron=False, summary="Reconstruct scans as they arrive, as an MRD server."
)
