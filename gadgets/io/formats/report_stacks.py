"""What the report shows of a stack: one verdict, the head's pose over time, and cuts across the slices."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mocostream.gadgets.io.formats.placement import patient_axes
from mocostream.gadgets.io.formats.report_figures import Chart, head_charts
from mocostream.gadgets.io.formats.report_pictures import picture, white_level
from mocostream.gadgets.io.results import VERDICTS_BY_SEVERITY, StoredImage
from mocostream.gadgets.messages import Image, Key

PLANES = ("Sagittal", "Coronal", "Axial")
"""These are the planes whose normals point left, backward and upward."""


@dataclass(frozen=True)
class Cut:
    name: str
    width_mm: float
    height_mm: float
    before: str | None
    after: str


@dataclass(frozen=True)
class StackFigure:
    title: str
    level: str
    text: str
    charts: list[Chart]
    cuts: list[Cut]


def stack_figures(
    corrected: Sequence[StoredImage], uncorrected: Mapping[Key, StoredImage]
) -> Iterator[StackFigure]:
    """Yield a figure for each set of parallel slices that have poses in three dimensions."""
    stacks = defaultdict(list)
    for stored in corrected:
        image = stored.image
        if image.motion and image.motion.head_poses is not None and image.verdict:
            axes = patient_axes(image.view)
            place = np.r_[axes.ravel().round(2), (axes[:2] @ image.view.head["position"]).round()]
            stacks[image.key._replace(slice=0), image.view.output, *place].append(stored)
    for slices in stacks.values():
        if len(slices) > 1:
            slices.sort(key=lambda stored: _height_mm(stored.image))
            images = [stored.image for stored in slices]
            title = ", ".join([f"The head across {len(images)} slices", *str(images[0].key).split(", ")[1:]])
            charts = head_charts([image.motion for image in images if image.motion])
            yield StackFigure(title, *_verdict(images), charts, _cuts(slices, uncorrected))


def _height_mm(image: Image) -> float:
    return float(patient_axes(image.view)[2] @ image.view.head["position"])


def _verdict(images: Sequence[Image]) -> tuple[str, str]:
    verdicts = {image.key.slice: image.verdict for image in images if image.verdict}
    level = max((verdict.level for verdict in verdicts.values()), key=VERDICTS_BY_SEVERITY.index)
    if level == "still":
        return level, "The head lay still."
    text = f"The head moved by up to {max(verdict.motion_mm for verdict in verdicts.values()):.1f} mm."
    poor = sorted(
        index for index, verdict in verdicts.items() if verdict.level in ("doubtful", "uncorrected")
    )
    if not poor:
        return level, f"{text} All slices show it in one pose."
    listed = f"slice{'s' * (len(poor) > 1)} {', '.join(map(str, poor))}"
    return level, f"{text} {len(verdicts) - len(poor)} of {len(verdicts)} slices are sound; check {listed}."


def _cuts(slices: Sequence[StoredImage], uncorrected: Mapping[Key, StoredImage]) -> list[Cut]:
    """Cut along x and along y, a little off the middle, which misses the fissure between the hemispheres."""
    view, white = slices[0].image.view, white_level(np.abs(slices[len(slices) // 2].loaded().pixels))
    axes, (rows, columns) = patient_axes(view), view.output.shape
    span_mm = _height_mm(slices[-1].image) - _height_mm(slices[0].image)
    upward = slice(None, None, -1 if axes[2, 2] > 0.5 else 1)

    def pictures(series: Sequence[StoredImage]) -> list[str]:
        planes = (np.abs(stored.loaded().pixels) / white for stored in series[upward])
        lines = [(plane[rows * 9 // 16].copy(), plane[:, columns * 9 // 16].copy()) for plane in planes]
        return [picture(np.stack(each)) for each in zip(*lines, strict=True)]

    plain = [uncorrected[stored.image.key] for stored in slices if stored.image.key in uncorrected]
    before = pictures(plain) if len(plain) == len(slices) else [None, None]
    height_mm, after = span_mm * len(slices) / (len(slices) - 1), pictures(slices)
    return [
        Cut(PLANES[np.abs(axes[1 - along]).argmax()], width_mm, height_mm, before[along], after[along])
        for along, width_mm in enumerate(view.output.fov_mm[::-1])
    ]
