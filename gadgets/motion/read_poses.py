"""Poses from a file, in place of the tracker's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from mocostream.core.errors import Refusal
from mocostream.core.motion.recorded import in_plane, poses_at
from mocostream.gadgets.base import Estimator, Moment
from mocostream.gadgets.io.formats.placement import is_oriented, patient_axes
from mocostream.gadgets.io.inputs.pose_table import PoseTable, read_pose_table
from mocostream.gadgets.messages import Motion, Shot

Read = tuple[PoseTable, np.ndarray, list[np.ndarray]]
"""An image keeps the table, its own rows of it, and each shot's pose in space followed by its weight."""


class ReadPoses(Estimator[Read]):
    """Take each blade's pose from a CSV file, such as a camera's, in place of the tracker.

    Rows are found by `time_s` or by `shot`. The poses are `shift_x_mm`, `shift_y_mm` and `rotation_deg` in
    the image, or `x_mm` to `rz_deg` in patient coordinates. They count from each image's first blade.
    """

    gives = ("poses",)
    precedes = ("fields", "images")
    leads = True

    file: Path | None = None
    """This CSV file holds the poses; `replay --poses` sets it."""
    start_s: float = 0
    """The file's clock shows this at the scan's first imaging readout."""
    longest_gap_s: Annotated[float, Field(gt=0)] = 0.5
    """A blade may be this far in time from the nearest pose; a longer loss of the marker is refused."""

    def begin(self, first: Shot) -> Read:
        first.geometry("read_poses")
        if self.file is None:
            raise Refusal("read_poses needs its CSV file: set read_poses.file")
        table = read_pose_table(self.file)
        if not len(rows := table.rows_of(first.key)):
            raise Refusal(f"{self.file} has no poses for {first.key}")
        if table.in_space and not is_oriented(first.view):
            raise Refusal(f"{self.file} is in patient coordinates, but the raw data gives no orientation")
        return table, rows, []

    def update(self, state: Read, shots: Sequence[Shot], guess: Motion, moment: Moment) -> Motion | None:
        if moment is not Moment.ARRIVAL:
            return None
        (table, rows, found), view = state, shots[0].view
        found.append((self._by_shot if "shot" in table.columns else self._by_time)(table, rows, shots[-1]))
        frame = (patient_axes(view), view.head["position"]) if table.in_space else (np.eye(3), np.zeros(3))
        read = np.array(found)
        return replace(guess, poses=in_plane(read[:, :6], frame[0][:2], frame[1]), weights=read[:, 6])

    def _by_shot(self, table: PoseTable, rows: np.ndarray, shot: Shot) -> np.ndarray:
        if not len(rows := rows[table.columns["shot"][rows] == shot.index]):
            raise Refusal(f"{self.file} has no pose for shot {shot.index} of {shot.key}; shots count from 0")
        return np.append(
            table.poses[rows[0]], table.columns["weight"][rows[0]] if "weight" in table.columns else 1
        )

    def _by_time(self, table: PoseTable, rows: np.ndarray, shot: Shot) -> np.ndarray:
        """A blade's time is that of its line nearest to the centre of k-space, which has most signal."""
        timed = np.flatnonzero(np.isfinite(shot.timing.seconds))
        if not len(timed):
            raise Refusal(f"the readouts have no time stamps, so {self.file} needs a column shot")
        central = timed[abs(timed - len(shot.timing.seconds) // 2).argmin()]
        time_s, recorded_s = self.start_s + shot.timing.seconds[central], table.columns["time_s"][rows]
        if abs(recorded_s - time_s).min() > self.longest_gap_s:
            raise Refusal(
                f"{self.file} has no pose within {self.longest_gap_s:g} s of time_s {time_s:.2f}, when shot "
                f"{shot.index} was taken; its times run from {recorded_s[0]:.2f} to {recorded_s[-1]:.2f}. "
                "read_poses.start_s is the file's time at the first imaging readout"
            )
        weight = (
            np.interp(time_s, recorded_s, table.columns["weight"][rows]) if "weight" in table.columns else 1
        )
        return np.append(poses_at(np.array([time_s]), recorded_s, table.poses[rows]), weight)
