"""Poses as a client gets them: in lines of text while the scan runs, and with each image."""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np

from mocostream.gadgets.io.formats.poses import HEAD, MEASURES
from mocostream.gadgets.io.wire import Text
from mocostream.gadgets.messages import EndOfImage, Key, Motion
from mocostream.tools.live.link import log_line


def poses(motion: Motion) -> list[dict[str, float]]:
    """Give each shot's pose in its plane and, where there is one, the head's."""
    rows = _in_plane(motion)
    for row, head in zip(rows, _of_head(motion), strict=False):
        row |= head
    return rows


class PoseLines:
    """This tells each shot's pose once for its image, and the head's pose once for its whole stack."""

    def __init__(self) -> None:
        self._told_of_image, self._told_of_stack = Counter[Key](), Counter[Key]()

    def __call__(self, message: Motion | EndOfImage) -> Iterator[Text]:
        if isinstance(message, EndOfImage):
            del self._told_of_image[message.key]
            return
        for word, rows, told, key in (
            ("pose", _in_plane(message), self._told_of_image, message.key),
            ("head", _of_head(message), self._told_of_stack, message.key._replace(slice=0)),
        ):
            for row in rows[told[key] :]:
                told[key] += 1
                yield log_line("INFO", f"{word} {json.dumps(message.key._asdict() | row)}")


def _in_plane(motion: Motion) -> list[dict[str, float]]:
    return _rows(MEASURES, motion.poses[:, :2], np.degrees(motion.poses[:, 2]), motion.weights)


def _of_head(motion: Motion) -> list[dict[str, float]]:
    head = motion.head_poses
    return [] if head is None else _rows(HEAD, head[:, :3], np.degrees(head[:, 3:]))


def _rows(names: tuple[str, ...], *columns: np.ndarray) -> list[dict[str, float]]:
    table = np.column_stack(columns).astype(float).round(4).tolist()
    return [{"shot": shot, **dict(zip(names, row, strict=True))} for shot, row in enumerate(table)]
