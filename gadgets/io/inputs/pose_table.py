"""A CSV file of poses, as a camera logs them or as `--motion` writes them."""

import csv
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Key

IN_PLANE = ("shift_x_mm", "shift_y_mm", "rotation_deg")
IN_SPACE = ("x_mm", "y_mm", "z_mm", "rx_deg", "ry_deg", "rz_deg")
LARGEST_BYTES = 2**27
"""An hour at 100 poses a second has a fifth of this."""
LOST = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
"""A camera that has lost its marker writes one of these."""
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.ASCII)


@dataclass(frozen=True)
class PoseTable:
    """Rows without a pose are left out."""

    columns: dict[str, np.ndarray]
    """These are `shot` or else `time_s`, by which the rows are sorted, and any counters and `weight`."""
    poses: np.ndarray
    """Each row (row, 6) has a shift in mm and a rotation vector in radians."""
    in_space: bool
    """If so, the poses are in patient coordinates; otherwise they are along the image's axes."""

    def rows_of(self, key: Key) -> np.ndarray:
        matches = [
            self.columns[name] == value for name, value in key._asdict().items() if name in self.columns
        ]
        return np.flatnonzero(np.all([np.ones(len(self.poses)), *matches], 0))


def read_pose_table(path: Path) -> PoseTable:
    """The table is parsed once for all the images of a scan."""
    try:
        status = path.stat()
        if not path.is_file() or status.st_size > LARGEST_BYTES:
            raise Refusal(f"poses must be a file of at most {LARGEST_BYTES >> 20} MB")
        return _parsed(path.resolve(), status.st_mtime_ns, status.st_size)
    except (Refusal, OSError, csv.Error) as error:
        raise Refusal(f"{path}: {error}") from error


@lru_cache(1)
def _parsed(path: Path, *_version: int) -> PoseTable:
    lines = path.read_text("utf-8-sig", "replace").splitlines()
    start, delimiter, names = _heading(lines)
    measures = IN_PLANE if set(IN_PLANE) <= set(names) else IN_SPACE
    order = "shot" if "shot" in names else "time_s"
    used = [order, *(name for name in (*Key._fields, "weight") if name in names), *measures]
    if twice := [name for name in used if names.count(name) > 1]:
        raise Refusal(f"there are two columns {twice[0]}")
    places, rows = [names.index(name) for name in used], []
    table = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    for cells in table:
        line = start + 1 + table.line_num
        if not "".join(cells).strip() or cells[0].startswith("#") or _names(cells)[: len(names)] == names:
            continue
        if len(cells) <= max(places) or "".join(cells[len(names) :]).strip():
            raise Refusal(f"line {line} has {len(cells)} values, and the heading {len(names)}")
        rows.append([_number(cells[place], names[place], line, delimiter) for place in places])
    values = np.array(rows).reshape(-1, len(used))
    values = np.unique(values[np.isfinite(values).all(1)], axis=0)
    if not len(values):
        raise Refusal("it holds no poses")
    columns = dict(zip(used[: -len(measures)], values.T, strict=False))
    _check(columns, order)
    poses = np.zeros((len(values), 6))
    poses[:, range(6) if measures is IN_SPACE else (0, 1, 5)] = values[:, -len(measures) :]
    poses[:, 3:] = np.radians(poses[:, 3:])
    return PoseTable(columns, poses, measures is IN_SPACE)


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in cells]


def _heading(lines: list[str]) -> tuple[int, str, list[str]]:
    """Find the line that names the columns, below any title, and what separates them."""
    for number, line in enumerate(lines[:100]):
        for delimiter in ",;\t| ":
            names = _names(
                next(csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True), [])
            )
            if {"shot", "time_s"} & set(names) and any(
                set(each) <= set(names) for each in (IN_PLANE, IN_SPACE)
            ):
                return number, delimiter, names
    raise Refusal(
        f"no line of UTF-8 text names the columns: time_s or shot, and either {', '.join(IN_PLANE)} "
        f"or {', '.join(IN_SPACE)}"
    )


def _number(cell: str, name: str, line: int, delimiter: str) -> float:
    """A comma is the decimal sign unless it separates the columns, where 1,234 could be a thousand."""
    text = cell.strip().lower().replace("\N{MINUS SIGN}", "-")
    text = text if delimiter == "," else text.replace(",", ".")
    if text in LOST:
        return np.nan
    if not NUMBER.fullmatch(text):
        raise Refusal(f"line {line}: {name} is {cell[:40]!r}; write a plain number, such as -1.5")
    return float(text)


def _check(columns: dict[str, np.ndarray], order: str) -> None:
    labels = np.column_stack([values for name, values in columns.items() if name != "weight"])
    if len(repeated := np.flatnonzero((labels[1:] == labels[:-1]).all(1))):
        raise Refusal(f"there are two different poses for {order} {labels[repeated[0], 0]:g}")
    if "weight" in columns and not 0 <= columns["weight"].min() <= columns["weight"].max() <= 1:
        raise Refusal("a weight must lie between 0 and 1")
