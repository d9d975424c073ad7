"""Small free-breathing scans, and how near a chain comes to their truth."""

from dataclasses import replace
from functools import cache

import numpy as np

from mocostream.chains.api import reconstruct
from mocostream.chains.loading import load_chain
from mocostream.core.simulation.continuous import simulate_continuous
from mocostream.core.simulation.continuous_protocol import ContinuousProtocol
from mocostream.gadgets.io.continuous import continuous_messages
from mocostream.gadgets.messages import Series

SMALL = ContinuousProtocol(matrix=48, lines=200, duration_s=20, coils=3, depth_mm=24, step_px=0.2)
HEART = {"depth_mm": 0, "heartbeat_mm": 14, "lines": 400, "duration_s": 8, "recorded": ("ecg", "triggers")}


@cache
def breathing_scan(**changes):
    return simulate_continuous(replace(SMALL, **changes))


def gated(scan, *settings, device="cpu", messages=None):
    """Give the result and its corrected image."""
    chain = load_chain("free_breathing", ["fit_patterns.matrix=48", *settings])
    result = reconstruct(messages or continuous_messages(scan), chain, device=device)
    return result, result.series(Series.CORRECTED)[0]


def organ_error(pixels, scan, truth=None):
    found, true = pixels[scan.moving].astype(float), (scan.truth if truth is None else truth)[scan.moving]
    return np.linalg.norm(found * (found @ true) / (found @ found) - true) / np.linalg.norm(true)


def correlation(gating, scan):
    """That of the breathing with the diaphragm, over the frames that count."""
    kept = gating.weights > 0.5
    return np.corrcoef(
        gating.breathing[kept], np.interp(gating.seconds[kept], scan.seconds, scan.breathing_mm)
    )[0, 1]
