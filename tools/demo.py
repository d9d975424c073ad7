"""`mocostream demo`: simulate a restless scan, replay it and draw the result."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mocostream.tools.console import Device, DeviceOption, ForceOption

if TYPE_CHECKING:
    from mocostream.core.simulation.scan import SimulatedScan
    from mocostream.gadgets.messages import Image

FILES = ("raw.h5", "raw.truth.npz", "images.h5", "motion.csv", "report.html", "demo.png")


def command(
    folder: Annotated[Path, typer.Argument(help="Where the scan, the results and the picture go.")] = Path(
        "demo"
    ),
    device: DeviceOption = Device.AUTO,
    force: ForceOption = False,
) -> None:
    """Simulate a restless head, correct it, and draw before and after."""
    from mocostream.chains.files import reconstruct_file
    from mocostream.chains.loading import load_chain
    from mocostream.core.simulation.protocol import Protocol
    from mocostream.core.simulation.scan import simulate
    from mocostream.gadgets.io.outputs import Outputs
    from mocostream.gadgets.io.staging import staged
    from mocostream.gadgets.messages import Image
    from mocostream.tools.simulate import save_scan

    with staged([folder / name for name in FILES], force=force) as (raw, truth, *results, picture):
        scan = simulate(Protocol(shift_px=8, rotation_deg=8, seed=2))
        save_scan(scan, raw, truth)
        images: list[Image] = []
        reconstruct_file(
            raw,
            load_chain("rigid"),
            Outputs(images=results[0], motion=results[1], report=results[2]),
            device=device,
            watch=lambda message, _: images.append(message) if isinstance(message, Image) else None,
        )
        _draw(scan, images[0], images[1], picture)

    typer.echo(f"Look at {folder / 'demo.png'} and {folder / 'report.html'}.")


def _draw(scan: "SimulatedScan", corrected: "Image", uncorrected: "Image", path: Path) -> None:
    import numpy as np
    from matplotlib.figure import Figure

    from mocostream.core.metrics import nrmse

    figure = Figure(figsize=(12, 4.2), layout="constrained")
    panels = figure.subplot_mosaic("abs;abr")
    for name, title, image in (("a", "Uncorrected", uncorrected), ("b", "Corrected", corrected)):
        panels[name].imshow(image.pixels, cmap="gray", vmin=0, vmax=corrected.pixels.max())
        panels[name].set_title(f"{title}: NRMSE {nrmse(image.pixels, scan.truth[0]):.3f}")
        panels[name].set_axis_off()
    assert corrected.motion is not None
    true, found = (poses * (1, 1, 180 / np.pi) for poses in (scan.poses, corrected.motion.poses))
    for column, (name, label) in enumerate([("s", "x"), ("s", "y"), ("r", None)]):
        panels[name].plot(true[:, column], color=f"C{column}", label=label)
        panels[name].plot(found[:, column], "o", color=f"C{column}", markersize=4)
    panels["s"].set(title="True motion (lines) and found (dots)", ylabel="shift, mm", xticks=[])
    panels["s"].legend()
    panels["r"].set(xlabel="blade", ylabel="rotation, degrees", xticks=range(0, len(true), 3))
    figure.savefig(path, dpi=90)
