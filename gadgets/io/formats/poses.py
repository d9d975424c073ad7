"""The pose and weight of every shot, as CSV."""

import csv
from math import degrees
from pathlib import Path

from mocostream.gadgets.io.results import Results
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Key, Series

MEASURES = ("shift_x_mm", "shift_y_mm", "rotation_deg", "weight")
COUNTERS = tuple(name for name in Key._fields if name != "slice")


def write(results: Results, path: Path, staging: Staging) -> None:
    """The motion that each image was recovered with: none, where its verdict is "uncorrected"."""
    with staging.path(path).open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["slice", "shot", *MEASURES, *COUNTERS, "reference_shot", "verdict"])
        for stored in results.series(Series.CORRECTED):
            key, motion, verdict = stored.image.key, stored.image.motion, stored.image.verdict
            if motion is None:
                continue
            shared = [*(getattr(key, name) for name in COUNTERS), motion.reference, verdict and verdict.level]
            for shot, ((x, y, angle), weight) in enumerate(zip(motion.poses, motion.weights, strict=True)):
                measures = [f"{value:z.5f}" for value in map(float, (x, y, degrees(angle), weight))]
                table.writerow([key.slice, shot, *measures, *shared])
