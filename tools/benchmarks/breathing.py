"""`mocostream benchmark breathing`: the chain free_breathing on simulated scans."""

from time import process_time
from typing import Annotated, Any

import typer

from mocostream.tools.benchmarks.tables import print_heading, print_row

RADIAL = {"matrix": 160, "lines": 500, "duration_s": 25, "coils": 8, "depth_mm": 18, "fineness": 2}
VOLUME = {"coils": 6, "duration_s": 35}
CASES: dict[str, dict[str, Any]] = {
    "radial, 160², 500 spokes": RADIAL,
    "radial, still": RADIAL | {"depth_mm": 0},
    "radial, irregular breaths, 6 mm of drift": RADIAL | {"irregularity": 0.3, "drift_mm": 6},
    "radial, a cough": RADIAL | {"cough_s": 9},
    "radial, the body shifts after 20 s": RADIAL | {"shift_s": 20},
    "radial, contrast arrives after 6 s": RADIAL | {"contrast_s": 6},
    "radial, heartbeat in a breath-hold": RADIAL
    | {"depth_mm": 0, "heartbeat_mm": 12, "lines": 1500, "duration_s": 12},
    "stack of stars, 96² x 28, 260 angles": VOLUME | {"matrix": 96, "partitions": 28, "lines": 260},
    "Cartesian, 80² x 48": VOLUME | {"sampling": "cartesian", "matrix": 80, "partitions": 48, "lines": 100},
}


def command(
    only: Annotated[str, typer.Option(help="Run the scans whose name holds this text.")] = "",
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Run free_breathing on one core. Errors are those of the organs, against end-expiration."""
    import numpy as np

    from mocostream.chains.api import reconstruct
    from mocostream.chains.loading import load_chain
    from mocostream.core.metrics import nrmse
    from mocostream.core.simulation.continuous import simulate_continuous
    from mocostream.core.simulation.continuous_protocol import ContinuousProtocol
    from mocostream.gadgets.io.continuous import continuous_messages
    from mocostream.gadgets.messages import Series

    print_heading("Scan", "NRMSE", "Uncorrected", "Correlation", "Verdict", "CPU seconds")
    for title, settings in CASES.items():
        if only not in title:
            continue
        scan = simulate_continuous(ContinuousProtocol(**settings, seed=seed))
        chain = load_chain("free_breathing", ["gate.heartbeat=auto"] if scan.protocol.heartbeat_mm else [])
        began = process_time()
        result = reconstruct(continuous_messages(scan), chain, device="cpu", threads=1)
        seconds, image, correlation = process_time() - began, result.series(Series.CORRECTED)[0], ""
        if (gating := image.gating) and gating.breathing is not None and scan.protocol.depth_mm:
            true, kept = np.interp(gating.seconds, scan.seconds, scan.breathing_mm), gating.weights > 0.5
            correlation = f"{np.corrcoef(gating.breathing[kept], true[kept])[0, 1]:.3f}"
        errors = (
            f"{nrmse(each, scan.truth, scan.moving):.3f}" for each in (image.pixels, result.uncorrected[0])
        )
        print_row(title, *errors, correlation, image.verdict and image.verdict.level, f"{seconds:.1f}")
