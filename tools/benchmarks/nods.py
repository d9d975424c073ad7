"""`mocostream benchmark nods`: the error against the size of a nod, and against the gap between slices."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from mocostream.tools.benchmarks.tables import print_heading, print_row
from mocostream.tools.console import Device, DeviceOption

if TYPE_CHECKING:
    from mocostream.core.simulation.protocol import Protocol

USUAL_NOD_DEG = 4
INNER = slice(3, -3)
"""The slices at the ends lose tissue, and say so, so the error leaves them out."""


def command(
    nod_deg: Annotated[list[float] | None, typer.Option(min=0, max=30, help="May be repeated.")] = None,
    gap_percent: Annotated[list[float] | None, typer.Option(min=0, max=300, help="May be repeated.")] = None,
    matrix: Annotated[int, typer.Option(min=48, max=512)] = 96,
    repeats: Annotated[int, typer.Option(min=1, help="Random heads in each row.")] = 2,
    seed: Annotated[int, typer.Option(min=0)] = 100,
    device: DeviceOption = Device.AUTO,
) -> None:
    """Correct nodding heads in three dimensions and slice by slice, and print the errors in the brain."""
    import numpy as np

    from mocostream.core.simulation.protocol import Protocol

    if not (nod_deg or gap_percent):
        nod_deg, gap_percent = [0, 1, 2, 4, 8, 12, 16], [25, 50, 100]
    rows = [(nod, 0.0) for nod in nod_deg or []] + [(USUAL_NOD_DEG, gap) for gap in gap_percent or []]
    print_heading("Nod", "Gap", "Uncorrected", "Slice by slice", "In 3D", "Pose error, mm", "Doubtful slices")
    for nod, gap in rows:
        exam: dict[str, Any] = {
            "matrix": matrix,
            "slices": 14,
            "shots": 10,
            "coils": 4,
            "bandwidth_hz": 390 * 256 / matrix,
            "gap_mm": 4 * gap / 100,
            "slice_profile": "rounded",
            "spin_history": True,
            "height_mm": 5,
            "motion": "restless",
            "shift_px": matrix / 100,
            "rotation_deg": 3,
            "nod_deg": nod,
            "roll_deg": nod / 2,
            "slide_mm": nod / 2,
        }
        draws = [_errors(Protocol.scanner(**exam, seed=seed + draw), device) for draw in range(repeats)]
        *images, pose_mm, doubtful = np.mean(draws, 0)
        print_row(
            f"{nod:g}°",
            f"{gap:g} %",
            *(f"{each:.3f}" for each in images),
            f"{pose_mm:.2f}",
            f"{doubtful:.1f}",
        )


def _errors(protocol: "Protocol", device: str) -> list[float]:
    """Return three image errors, the pose error in mm, and the number of slices in doubt."""

    import numpy as np

    from mocostream.chains.api import reconstruct
    from mocostream.chains.loading import load_chain
    from mocostream.core.metrics import nrmse
    from mocostream.core.motion.head.geometry import distances_mm
    from mocostream.core.simulation.scan import simulate
    from mocostream.gadgets.io.simulated import simulated_messages

    scan, chain = simulate(protocol), load_chain("rigid", ["align_head.widest_spacing=4"])
    flat, whole = (
        reconstruct(simulated_messages(scan), each, device=device)
        for each in (chain.without("align_head"), chain)
    )
    unknown = np.full((protocol.shots, 6), np.nan)
    poses = np.stack([unknown if motion.head_poses is None else motion.head_poses for motion in whole.motion])
    misses_mm = distances_mm(poses, scan.head_poses, scan.schedule.heights_mm[:, None])[INNER]
    return [
        *(
            nrmse(images[INNER], scan.truth[INNER], scan.brain[INNER])
            for images in (flat.uncorrected, flat.corrected, whole.corrected)
        ),
        float(np.sqrt(np.mean(misses_mm**2))),
        sum(image.verdict.level in ("doubtful", "uncorrected") for image in whole.images if image.verdict),
    ]
