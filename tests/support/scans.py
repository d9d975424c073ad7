"""Small simulated scans, run through whole chains."""

from dataclasses import replace
from functools import cache

import numpy as np

from mocostream.chains.api import reconstruct
from mocostream.chains.loading import load_chain
from mocostream.core.metrics import nrmse
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.io.simulated import simulated_messages

SMALL = Protocol(matrix=96, shots=10, coils=4, shift_px=4)


@cache
def scan_of(**changes):
    return simulate(replace(SMALL, **changes))


def run(scan, chain="rigid", *settings, device="cpu"):
    return reconstruct(simulated_messages(scan), load_chain(chain, settings), device=device)


def image_error(result, scan):
    return max(nrmse(image, truth) for image, truth in zip(result.corrected, scan.truth, strict=True))


def pose_error(poses, scan):
    """The larger of the root-mean-square errors in pixels and in degrees."""
    error = (poses - scan.poses) * [*(1 / np.array(scan.protocol.grid.spacing_mm)), 180 / np.pi]
    return max(np.sqrt((error[:, :2] ** 2).sum(1).mean()), np.sqrt((error[:, 2] ** 2).mean()))
