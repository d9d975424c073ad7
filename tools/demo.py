"""`mocostream demo`: simulate a nodding head, replay it and draw the result."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mocostream.tools.console import Device, DeviceOption, ForceOption

if TYPE_CHECKING:
    from mocostream.core.simulation.scan import SimulatedScan
    from mocostream.gadgets.messages import Image

FILES = ("raw.h5", "raw.truth.npz", "images.h5", "motion.csv", "report.html", "demo.png")
EXAM: dict[str, Any] = {
    "matrix": 128,
    "slices": 10,
    "shots": 10,
    "coils": 4,
    "bandwidth_hz": 780,
    "motion": "restless",
    "shift_px": 2,
    "rotation_deg": 6,
    "nod_deg": 4,
    "roll_deg": 2,
    "slide_mm": 2,
    "spin_history": True,
    "seed": 5,
}
"""This T2-weighted exam is small enough to simulate in seconds."""


def command(
    folder: Annotated[Path, typer.Argument(help="Where the scan, the results and the picture go.")] = Path(
        "demo"
    ),
    device: DeviceOption = Device.AUTO,
    force: ForceOption = False,
) -> None:
    """Simulate a nodding head, correct it, and draw before and after."""
    from mocostream.chains.files import reconstruct_file
    from mocostream.chains.loading import load_chain
    from mocostream.core.simulation.protocol import Protocol
    from mocostream.core.simulation.scan import simulate
    from mocostream.gadgets.io.outputs import Outputs
    from mocostream.gadgets.io.staging import staged
    from mocostream.gadgets.messages import Image
    from mocostream.tools.simulate import save_scan

    with staged([folder / name for name in FILES], force=force) as (raw, truth, *results, picture):
        scan = simulate(Protocol.scanner(**EXAM))
        save_scan(scan, raw, truth)
        images: list[Image] = []
        reconstruct_file(
            raw,
            load_chain("rigid"),
            Outputs(images=results[0], motion=results[1], report=results[2]),
            device=device,
            watch=lambda message, _: images.append(message) if isinstance(message, Image) else None,
        )
        _draw(scan, sorted(images, key=lambda image: image.key), picture)

    typer.echo(f"Look at {folder / 'demo.png'} and {folder / 'report.html'}.")


def _draw(scan: "SimulatedScan", images: list["Image"], path: Path) -> None:
    import numpy as np
    from matplotlib.figure import Figure

    from mocostream.core.metrics import nrmse
    from mocostream.gadgets.io.formats.report_pictures import white_level
    from mocostream.gadgets.messages import Series

    figure = Figure(figsize=(12, 4.9), layout="constrained")
    panels = figure.subplot_mosaic("abs;abs;abr;ABr", height_ratios=(1, 1, 1, 0.75))
    middle, protocol = len(scan.truth) // 2, scan.protocol
    for name, title, series in (
        ("a", "Uncorrected", Series.UNCORRECTED),
        ("b", "Corrected", Series.CORRECTED),
    ):
        volume = np.stack([image.pixels for image in images if image.series == series])
        window: dict[str, Any] = {"cmap": "gray", "vmin": 0, "vmax": white_level(volume[middle])}
        panels[name].imshow(volume[middle], **window)
        panels[name].set_title(
            f"{title}: brain NRMSE {nrmse(volume[middle], scan.truth[middle], scan.brain[middle]):.3f}"
        )
        aspect = protocol.slice_spacing_mm / protocol.grid.spacing_mm[0]
        sagittal = volume[::-1, :, protocol.matrix * 35 // 64]
        panels[name.upper()].imshow(sagittal, aspect=aspect, interpolation="bicubic", **window)
        panels[name].set_axis_off()
        panels[name.upper()].set_axis_off()

    order = scan.schedule.start_s.argsort(None)
    seconds, units = scan.schedule.start_s.ravel()[order], np.repeat([1, 180 / np.pi], 3)
    found = [
        image.motion.head_poses for image in images if image.motion and image.motion.head_poses is not None
    ]
    true, estimated = (np.reshape(poses, (-1, 6))[order] * units for poses in (scan.head_poses, found))
    for column in range(6):
        panel, colour = panels["sr"[column // 3]], f"C{column % 3}"
        panel.plot(seconds, true[:, column], color=colour, label="xyz"[column % 3], linewidth=1)
        panel.plot(seconds[::3], estimated[::3, column], "o", color=colour, markersize=2.5)
    panels["s"].set(title="True motion (lines) and found (dots)", ylabel="shift, mm", xticks=[])
    panels["s"].legend(loc="upper left")
    panels["r"].set(xlabel="seconds", ylabel="rotation, degrees")
    figure.savefig(path, dpi=90)
