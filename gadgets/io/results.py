"""All that a chain gave for one scan, with the large arrays kept out of memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from mocostream.core.samples import Samples
from mocostream.gadgets.io.image_record import series_description
from mocostream.gadgets.io.latest import Latest
from mocostream.gadgets.io.spool import Spool
from mocostream.gadgets.messages import Header, Image, Message, Series

VERDICTS_BY_SEVERITY = ("", "still", "corrected", "doubtful", "uncorrected")


def series_label(images: Sequence[Image]) -> str:
    """Describe several images at once, with a warning if any has one, and a correction if any has one."""
    mildest = min(images, key=lambda image: series_description(image).startswith("NO_MOCO"))
    return series_description(replace(mildest, warnings=max(image.warnings for image in images)))


@dataclass(frozen=True)
class Summary:
    """This is a scan's outcome in a few figures."""

    images: int
    """This counts those of the corrected series."""
    verdict: str
    """This is the worst `Verdict.level` of those images, or "" if the chain gives none."""
    motion_mm: float | None
    """This is the largest `Verdict.motion_mm`, leaving out estimates that were too poor to be used."""
    warnings: tuple[str, ...]
    seconds: float
    """This time runs from opening the scan to its last image."""

    def __str__(self) -> str:
        motion = "" if self.motion_mm is None else f"motion up to {self.motion_mm:.1f} mm"
        made = f"{self.images} image{'s' * (self.images != 1)} in {self.seconds:.1f} s"
        return ", ".join(filter(None, (made, self.verdict, motion)))


@dataclass(frozen=True, eq=False)
class StoredImage:
    image: Image
    """It lacks its pixels, its k-space and its motion's fields, which wait in the spool."""
    spool: Spool[Any]
    pixels_ticket: int
    fields_ticket: int | None
    kspace_ticket: int | None

    def loaded(self) -> Image:
        """Give the image with its pixels."""
        return replace(self.image, pixels=self.spool.get(self.pixels_ticket))

    def fields(self) -> np.ndarray | None:
        return None if self.fields_ticket is None else self.spool.get(self.fields_ticket)

    def kspace(self) -> Samples | None:
        return None if self.kspace_ticket is None else self.spool.get(self.kspace_ticket)


class Results:
    """This takes a chain's messages as they leave, and gives the images back in the order of their keys."""

    def __init__(self, folder: Path, *, keep_fields: bool, job: str = "") -> None:
        """Arrays spill into `folder`. `job` is a label by which a batch knows its own finished work."""
        self.header = Header(b"<ismrmrdHeader/>")
        self.job = job
        self._keep_fields = keep_fields
        self._spool: Spool[Any] = Spool(folder)
        self._latest = Latest(self._stored)
        self._began = self._ended = perf_counter()

    def add(self, message: Message) -> None:
        self._latest.add(message)
        if isinstance(message, Header):
            self.header = message

    def _stored(self, image: Image) -> StoredImage:
        self._ended, motion = perf_counter(), image.motion
        fields = motion.fields if motion and self._keep_fields else None
        bare = replace(image, pixels=np.empty(0), kspace=None, motion=motion and replace(motion, fields=None))
        tickets = [None if part is None else self._spool.put(part) for part in (fields, image.kspace)]
        return StoredImage(bare, self._spool, self._spool.put(image.pixels), *tickets)

    def series_present(self) -> list[Series]:
        return sorted({stored.image.series for stored in self._latest.images()})

    def series(self, series: Series) -> list[StoredImage]:
        """Give a series in the order of its keys. Each image carries all its warnings, even later ones."""
        chosen = [stored for stored in self._latest.images() if stored.image.series == series]
        chosen.sort(key=lambda stored: stored.image.key)
        return [replace(stored, image=self._warned(stored.image)) for stored in chosen]

    def _warned(self, image: Image) -> Image:
        texts = [*image.warnings, *self._latest.warnings_of(image.key)]
        return replace(image, warnings=tuple(dict.fromkeys(texts)))

    def summary(self) -> Summary:
        images = [stored.image for stored in self._latest.images() if stored.image.series == Series.CORRECTED]
        verdicts = [image.verdict for image in images if image.verdict]
        return Summary(
            images=len(images),
            verdict=max((verdict.level for verdict in verdicts), key=VERDICTS_BY_SEVERITY.index, default=""),
            motion_mm=max((float(v.motion_mm) for v in verdicts if v.level != "uncorrected"), default=None),
            warnings=tuple(self._latest.warnings()),
            seconds=self._ended - self._began,
        )

    def close(self) -> None:
        self._spool.close()
