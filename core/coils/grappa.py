"""Predicting a blade's missing lines from their neighbours, learnt from its complete lines (GRAPPA)."""

from collections import defaultdict

import numpy as np

from mocostream.core.arrays import Array, namespace, to_host

TAPS = 5
"""This many samples of each neighbouring line go into a prediction."""
RIDGE = 1e-5

Plan = dict[tuple[int, ...], tuple[list[int], list[int]]]
"""Each set of offsets to measured neighbours has the lines to fill, and the lines to learn from."""


def measured_lines(mask: Array) -> np.ndarray:
    """Tell, on the host, which lines of a (..., line, sample) mask were measured."""
    return to_host(mask.max(-1)) > 0


def plan_filling(taken: np.ndarray) -> Plan:
    """`taken` says which lines were measured. Only gaps with a line on each side are filled."""
    lines = set(np.flatnonzero(taken).tolist())
    wanted = defaultdict(list)
    for line in sorted(set(range(min(lines), max(lines))) - lines):
        below, above = max(at for at in lines if at < line), min(at for at in lines if at > line)
        wanted[below - line, above - line].append(line)
    plan: Plan = {}
    for offsets, missing in wanted.items():
        if examples := [line for line in sorted(lines) if all(line + step in lines for step in offsets)]:
            plan[offsets] = missing, examples
    return plan


def fill_lines(data: Array, plan: Plan) -> Array:
    """Give (channel, line, sample) k-space with the planned lines filled in."""
    xp, filled = namespace(data), data.copy()

    def neighbours(lines: list[int], offsets: tuple[int, ...]) -> Array:
        rows = xp.concatenate([data[:, xp.asarray(lines) + step] for step in offsets])
        taps = xp.concatenate([xp.roll(rows, tap - TAPS // 2, -1) for tap in range(TAPS)])
        return taps.reshape(len(taps), -1).astype(xp.complex128)

    for offsets, (missing, examples) in plan.items():
        sources, targets = neighbours(examples, offsets), data[:, xp.asarray(examples)].reshape(len(data), -1)
        # The few huge samples at the centre must not decide alone.
        power = (xp.abs(sources) ** 2).sum(0)
        weighted = sources.conj() / xp.sqrt(power + 1e-6 * power.max() + 1e-100)
        gram = weighted @ sources.T
        gram += (RIDGE * gram.diagonal().real.mean() + 1e-100) * xp.eye(len(gram))
        kernel = xp.linalg.solve(gram, weighted @ targets.T)
        predicted = kernel.T @ neighbours(missing, offsets)
        filled[:, xp.asarray(missing)] = predicted.reshape(len(data), len(missing), -1)
    return filled
