"""Telling the user how a scan is going: warnings always, and a bar on a terminal."""

import sys
from collections.abc import Iterable

from mocostream.gadgets.io.sources import RawScan
from mocostream.gadgets.messages import EndOfImage, Key, Notice, Shot
from mocostream.tools.console import warn


class ScanProgress:
    def __init__(self, title: str) -> None:
        self._title = title
        self._warned: set[str] = set()
        self._open: dict[Key, float] = {}
        self._ended = 0
        self._bar = None
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn())
            text = progress.TextColumn("{task.description}", markup=False)
            self._bar = progress.Progress(text, *columns, console=Console(stderr=True), transient=True)
            self._task = self._bar.add_task(title, total=None)

    def __enter__(self) -> "ScanProgress":
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def warn_once(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self._warned:
                self._warned.add(text)
                warn(text)

    def watch(self, message: object, scan: RawScan) -> None:
        if isinstance(message, Notice):
            self.warn_once([str(message)])
        elif isinstance(message, Shot):
            self._open[message.key] = (message.index + 1) / (
                max(message.expected or 0, message.index + 1) + 1
            )
        elif isinstance(message, EndOfImage):
            self._open.pop(message.key, None)
            self._ended += 1
        if self._bar:
            text = f"{self._title}, {self._ended} done" if self._ended else self._title
            self._bar.update(self._task, total=1, completed=self._share_done(scan), description=text)

    def _share_done(self, scan: RawScan) -> float:
        """Reading runs ahead of computing, and the header tells only the least number of images."""
        last_slice = scan.header.text("encoding/encodingLimits/slice/maximum")
        images = max(self._ended + len(self._open), int(last_slice) + 1 if last_slice.isdecimal() else 1)
        computed = (self._ended + sum(self._open.values())) / images
        return min(computed, scan.done / scan.total if scan.total else 1)
