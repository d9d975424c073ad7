"""`mocostream benchmark sweep`: time and memory of each chain and interface as the scan grows."""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from mocostream.core.errors import Refusal
from mocostream.tools.benchmarks.tables import print_heading, print_row
from mocostream.tools.console import Device, DeviceOption

USUAL = {"matrix": 192, "coils": 8, "blades": 18, "slices": 1, "repetitions": 1}
OTHERS = {
    "matrix": (96, 320, 512),
    "coils": (1, 32, 64),
    "blades": (6, 48, 120),
    "slices": (6, 24, 60),
    "repetitions": (3, 10, 30),
}
INTERFACES = ("python", "replay", "server", "batch")
Names = list[str] | None


def command(
    chains: Annotated[Names, typer.Option("--chain", "-c", help="Only this chain; may be repeated.")] = None,
    factors: Annotated[Names, typer.Option("--factor", help=f"Only these of {', '.join(USUAL)}.")] = None,
    interfaces: Annotated[
        Names, typer.Option("--interface", help=f"Only these of {', '.join(INTERFACES)}.")
    ] = None,
    ends: Annotated[bool, typer.Option("--ends", help="Only the largest value of each factor.")] = False,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: DeviceOption = Device.AUTO,
) -> None:
    """Vary one factor of a simulated scan at a time. Everything together takes an hour or more.

    A cell gives the wall time, the CPU time and the peak memory of all processes. Start-up counts,
    except for the server, which is warm.
    """
    from mocostream.chains.description import unknown
    from mocostream.chains.loading import load_chain, shipped_chains

    for kind, names, known in (("factor", factors, OTHERS), ("interface", interfaces, INTERFACES)):
        if wrong := [name for name in names or () if name not in known]:
            raise Refusal(unknown(kind, wrong[0], known))
    if find_spec("psutil") is None:
        raise Refusal("measuring memory needs the extra mocostream[peers]")

    from mocostream.tools.benchmarks.sweep_runs import measure, write_scan

    loaded = {chain: load_chain(chain) for chain in chains or shipped_chains()}
    changes = [{name: value} for name in factors or OTHERS for value in OTHERS[name][-1 if ends else 0 :]]
    interfaces = interfaces or list(INTERFACES)
    usual = ", ".join(f"{name} {value}" for name, value in USUAL.items())
    print(f"The usual scan: {usual}. A cell gives wall time, CPU time and peak memory.")
    print_heading("Chain", "Scan", "Raw, MB", *interfaces)
    for name, chain in loaded.items():
        for change in [{}, *changes]:
            with TemporaryDirectory() as folder:
                write_scan(raw := Path(folder, "raw.h5"), chain, seed, **USUAL | change)
                scan = "".join(f"{factor} {value}" for factor, value in change.items()) or "usual"
                cells = [measure(interface, raw, name, device.value) for interface in interfaces]
                print_row(chain.name, scan, f"{raw.stat().st_size / 1e6:.0f}", *cells)
