"""The gating signals of every frame, as CSV."""

import csv
from pathlib import Path

from mocostream.gadgets.io.results import Results
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Key, Series


def write(results: Results, path: Path, staging: Staging) -> None:
    """Write one row for each frame. A signal that was not found leaves its column empty."""
    with staging.path(path).open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["time_s", "breathing", "cardiac_phase", "weight", "state", *Key._fields[::-1]])
        for stored in results.series(Series.CORRECTED):
            if (gating := stored.image.gating) is None:
                continue
            columns = gating.seconds, gating.breathing, gating.cardiac_phase, gating.weights
            for frame, state in enumerate(gating.states):
                values = ["" if column is None else f"{column[frame]:z.4f}" for column in columns]
                table.writerow([*values, state, *stored.image.key[::-1]])
