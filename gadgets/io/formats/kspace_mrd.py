"""Motion-corrected k-space as ISMRMRD raw data."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mocostream.gadgets.io.formats.corrected_samples import CorrectedSamples, corrected_samples
from mocostream.gadgets.io.inputs import headers
from mocostream.gadgets.io.inputs.runs import state_shape
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.results import Results
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Header, Key, Message, Readouts, View
from mocostream.gadgets.mrd.header import SETTING
from mocostream.gadgets.mrd.records import LINE, READOUT_HEAD, TICK_S

GEOMETRY = ("measurement_uid", "position", "read_dir", "phase_dir", "slice_dir", "patient_table_position")


def write(results: Results, path: Path, staging: Staging) -> None:
    write_raw(staging.path(path), _messages(results))


def _messages(results: Results) -> Iterator[Message]:
    heads: dict[int, list[np.ndarray]] = {}
    views: dict[int, View] = {}
    for samples in corrected_samples(results):
        run = _readouts(samples)
        heads.setdefault(samples.image.key.encoding, []).append(run.heads)
        views.setdefault(samples.image.key.encoding, samples.image.view)
        yield run
    spare = min(views)  # stands in for an encoding that has no image
    numbers = [number if number in views else spare for number in range(max(views) + 1)]
    yield _header(results, [_encoding(views[number], np.concatenate(heads[number])) for number in numbers])


def _readouts(samples: CorrectedSamples) -> Readouts:
    """The trajectory lies within +-0.5 and is followed by the weights, as Gadgetron's gridding expects."""
    image, heads = samples.image, np.zeros(len(samples.shots), READOUT_HEAD)
    for name in GEOMETRY:
        heads[name] = image.view.head[name]
    for name in Key._fields[1:]:
        heads["idx"][name] = getattr(image.key, name)
    heads["encoding_space_ref"] = image.key.encoding
    heads["idx"]["segment"], heads["idx"][LINE] = samples.shots, samples.lines % 2**16
    heads["center_sample"] = np.linalg.norm(samples.cycles, axis=-1).argmin(1)
    if image.motion and image.motion.times_s is not None:
        heads["acquisition_time_stamp"] = np.rint(np.nan_to_num(image.motion.times_s[samples.shots]) / TICK_S)
    trajectory = np.dstack([samples.cycles / image.view.grid.shape[::-1], samples.weights])
    return state_shape(heads, samples.data, trajectory)


def _encoding(view: View, heads: np.ndarray) -> headers.Tree:
    encoded, shown = (
        headers.space((*grid.shape[::-1], 1)[:3], (*grid.fov_mm[::-1], view.thickness_mm)[:3])
        for grid in (view.grid, view.output)
    )
    limits = headers.counter_limits(heads, {LINE: (int(heads["idx"][LINE].max()) + 1) // 2})
    return {"encodedSpace": encoded, "reconSpace": shown, "encodingLimits": limits, "trajectory": "other"}


def _header(results: Results, encodings: list[headers.Tree]) -> Header:
    """The samples are no longer those of the receiver's coils, so what the header says of these goes."""
    tree = headers.tree_of(results.header.root)
    for system in tree.get("acquisitionSystemInformation", []):
        for name in ("receiverChannels", "coilLabel") if isinstance(system, dict) else ():
            system.pop(name, None)
    if results.header.text("sequenceParameters/diffusionDimension") not in ("", *Key._fields):
        tree["sequenceParameters"][0]["diffusionDimension"] = "set"  # sorting has moved the weightings there
    warnings = "; ".join(results.summary().warnings) or None
    stated = {f"{SETTING}fourier_sign": -1, "mocostream_warnings": warnings}
    return headers.header_of(
        tree | {"encoding": encodings, "userParameters": headers.user_parameters(stated)}
    )
