"""Parallel imaging within blades."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.batching import in_batch
from mocostream.core.coils.grappa import fill_lines, measured_lines, plan_filling
from mocostream.core.coils.unfolding import FoldedBlade, fit_maps, unfold
from mocostream.core.errors import Refusal
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import EndOfImage, Message, Shot

FILLED_WEIGHT = 0.5
"""A line that GRAPPA has filled in has about twice the error of a measured one."""
FEWEST_BLADES = 3
"""Fewer cannot tell a pixel's own coil sensitivity from that of its alias."""


class UnfoldBlades(Gadget):
    """Fill in the lines that a blade skipped or lost, from its coils.

    A blade with calibration lines is filled at once, from those. Blades without any wait for the end of
    their image, because the coil maps are then fitted to all of them together. Complete blades, and
    shots that are not blades, pass unchanged.
    """

    precedes = ("poses", "combined blades", "images")

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        waiting: list[Shot] = []
        for message in stream:
            if isinstance(message, Shot) and message.blade is not None:
                filled = message if waiting else _filled(message)
                if waiting or (message.index == 0 and _step(filled) > 1):
                    waiting.append(message)
                else:
                    yield filled
                continue
            if isinstance(message, EndOfImage) and waiting:
                yield from _unfolded(waiting)
            yield message


def _taken(shot: Shot) -> np.ndarray:
    return in_batch(measured_lines, shot.measured)


def _step(shot: Shot) -> int:
    """Give the usual distance between measured lines."""
    gaps = np.diff(np.flatnonzero(_taken(shot)))
    return int(np.bincount(gaps, gaps).argmax()) if len(gaps) else 1


def _with_lines(shot: Shot, data: Array, added: np.ndarray, weight: float) -> Shot:
    """Take the `added` lines from `data`. Noise grows as the share of measured lines falls."""
    xp, taken = namespace(data), _taken(shot)
    is_added = xp.asarray(added[:, None])
    return replace(
        shot,
        data=xp.where(is_added, data, shot.data),
        measured=xp.where(is_added, weight * shot.measured.max(0), shot.measured),
        noise=shot.noise * float(np.sqrt((taken | added).sum() / taken.sum())),
    )


def _filled(shot: Shot) -> Shot:
    taken = _taken(shot)
    if taken.all() or len(shot.data) == 1 or not (plan := plan_filling(taken)):
        return shot
    added = np.isin(np.arange(len(taken)), [line for missing, _ in plan.values() for line in missing])
    return _with_lines(shot, fill_lines(shot.data, plan), added, FILLED_WEIGHT)


def _unfolded(shots: list[Shot]) -> Iterator[Shot]:
    xp, step, channels = namespace(shots[0].data), _step(shots[0]), len(shots[0].data)
    if channels <= step or len(shots) < FEWEST_BLADES:
        raise Refusal(
            f"the blades hold one line in {step} and none for calibration; unfolding them needs more than "
            f"{step} coils and {FEWEST_BLADES} blades, and there are {channels} and {len(shots)}"
        )
    blades, rasters = [], []
    for shot in shots:
        lines = np.arange(len(shot.measured))
        first_line = int(np.bincount(lines[_taken(shot)] % step).argmax())
        rasters.append(lines % step == first_line)
        regular = shot.data * xp.asarray(rasters[-1][:, None])
        blades.append(FoldedBlade(regular, shot.geometry("unfold_blades"), first_line, step))
    coefficients = fit_maps(blades)
    for shot, blade, raster in zip(shots, blades, rasters, strict=True):
        taken = _taken(shot)
        # A skipped line is known only between two measured ones.
        anchors = np.convolve(raster & taken, np.ones(2 * step - 1), "same")
        yield _with_lines(shot, unfold(blade, coefficients), ~taken & (anchors > 1), 1)
