"""`mocostream benchmark amplitudes`: image quality against the size of the motion."""

from typing import Annotated

import typer

from mocostream.tools.benchmarks.tables import print_heading, print_row
from mocostream.tools.console import ChainOption, Device, DeviceOption

SHIFTS_PX = (0, 5, 10, 20, 30)
ROTATIONS_DEG = (0, 1, 5, 10, 20)


def command(
    chain: ChainOption = "rigid",
    repeats: Annotated[int, typer.Option(min=1, help="Random scans in each cell.")] = 3,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: DeviceOption = Device.AUTO,
) -> None:
    """Print the autofocus paper's 5 x 5 table: SSIM and squared error, before and after correction."""
    from dataclasses import replace

    import numpy as np

    from mocostream.chains.api import reconstruct
    from mocostream.core.metrics import rescaled, squared_error, ssim
    from mocostream.core.simulation.scan import simulate
    from mocostream.gadgets.io.simulated import simulated_messages
    from mocostream.tools.benchmarks.protocols import NARROW_BLADES

    similarity, error = np.empty((2, 5, 5, repeats, 2))
    poses = np.empty((5, 5, repeats, 2))
    for draw, cell in enumerate(np.ndindex(5, 5, repeats)):
        protocol = replace(NARROW_BLADES, shift_px=SHIFTS_PX[cell[0]], rotation_deg=ROTATIONS_DEG[cell[1]])
        scan = simulate(replace(protocol, seed=seed * 25 * repeats + draw))
        result, truth = reconstruct(simulated_messages(scan), chain, device=device), scan.truth[0]
        images = [rescaled(series[0], truth) for series in (result.uncorrected, result.corrected)]
        similarity[cell] = [ssim(image, truth) for image in images]
        error[cell] = [squared_error(image, truth) * truth.size / 2 for image in images]
        squares = np.mean((result.motion[0].poses - scan.poses) ** 2, 0)
        poses[cell] = (
            np.sqrt(squares[:2].sum()) / scan.protocol.grid.spacing_mm[0],
            np.degrees(np.sqrt(squares[2])),
        )

    for title, table, form in (
        ("SSIM", similarity, "{:.2f} → {:.3f}"),
        ("Squared error", error, "{:.3g} → {:.3g}"),
    ):
        print_heading(title, *(f"{rotation}°" for rotation in ROTATIONS_DEG))
        for shift, row in zip(SHIFTS_PX, table.mean(2), strict=True):
            print_row(f"{shift} px", *(form.format(*pair) for pair in row))
    print_heading("Pose error", "Shift, px", "Rotation, degrees")
    for title, reduce in (("median", np.median), ("worst", np.max)):
        print_row(title, *(f"{reduce(poses[..., part]):.2g}" for part in (0, 1)))
