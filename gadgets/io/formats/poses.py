"""The pose and weight of every shot, as CSV."""

import csv
from pathlib import Path

import numpy as np

from mocostream.gadgets.io.results import Results
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Key, Motion, Series

MEASURES = ("shift_x_mm", "shift_y_mm", "rotation_deg", "weight")
COUNTERS = tuple(name for name in Key._fields if name != "slice")
HEAD = ("head_x_mm", "head_y_mm", "head_z_mm", "head_rx_deg", "head_ry_deg", "head_rz_deg")


def write(results: Results, path: Path, staging: Staging) -> None:
    """Write the motion that each image was recovered with: none, where its verdict is "uncorrected"."""
    with staging.path(path).open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["slice", "shot", *MEASURES, *COUNTERS, "reference_shot", "verdict", "time_s", *HEAD])
        for stored in results.series(Series.CORRECTED):
            key, motion, verdict = stored.image.key, stored.image.motion, stored.image.verdict
            if motion is None:
                continue
            shared = [*(getattr(key, name) for name in COUNTERS), motion.reference, verdict and verdict.level]
            for shot, numbers in enumerate(_numbers(motion).tolist()):
                cells = ["" if np.isnan(value) else f"{value:z.5f}" for value in numbers]
                table.writerow([key.slice, shot, *cells[: len(MEASURES)], *shared, *cells[len(MEASURES) :]])


def _numbers(motion: Motion) -> np.ndarray:
    """Return (shot, column) the measures, the time and the head's pose, with NaN for what is not known."""
    unknown = np.full((len(motion.poses), len(HEAD)), np.nan)
    head = unknown if motion.head_poses is None else motion.head_poses
    times_s = unknown[:, 0] if motion.times_s is None else motion.times_s
    in_plane = motion.poses[:, :2], np.degrees(motion.poses[:, 2]), motion.weights
    return np.column_stack([*in_plane, times_s, head[:, :3], np.degrees(head[:, 3:])])
