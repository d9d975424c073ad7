"""Noise scans that arrive as a measurement of their own, before the scans that depend on them."""

import re
from collections import OrderedDict
from threading import Lock

import numpy as np

from mocostream.core.arrays import energy
from mocostream.gadgets.io.image_record import meta_xml
from mocostream.gadgets.io.sources import RawScan, dependencies, measurement, noise_readouts
from mocostream.gadgets.io.wire import Id, Text
from mocostream.gadgets.messages import Header, Readouts

MEASUREMENTS = 16
NOISE_BYTES = 32 * 2**20
"""This much is kept of one measurement."""


def noise_dependency(header: Header) -> str:
    return next((name for name, purpose in dependencies(header).items() if purpose == "noise"), "")


class NoiseStore:
    """This holds the measurements that were used last, in memory alone."""

    def __init__(self) -> None:
        self._scans: OrderedDict[str, tuple[Header, list[Readouts]]] = OrderedDict()
        self._turn = Lock()

    def keep(self, header: Header, noise: list[Readouts]) -> bool:
        if not (noise and (name := measurement(header))):
            return False
        with self._turn:
            self._scans[name] = header, noise
            self._scans.move_to_end(name)
            if len(self._scans) > MEASUREMENTS:
                self._scans.popitem(last=False)
        return True

    def _find(self, name: str) -> tuple[Header, list[Readouts]] | None:
        with self._turn:
            if name in self._scans:
                self._scans.move_to_end(name)
            return self._scans.get(name)

    def for_scan(self, header: Header) -> list[Readouts]:
        """Give the noise that the scan depends on, in the scan's order of coils, or none if it never came."""
        if not (found := self._find(noise_dependency(header))):
            return []
        return list(noise_readouts(RawScan("the noise scan", found[0], iter(found[1]), None), header))

    def summary(self, query: bytes) -> Text:
        """Answer the chain with which `gadgetron_ismrmrd_client` asks for the noise level."""
        name = re.search(rb"GadgetronNoiseCovarianceMatrix_([^<]*)", query)
        if not (name and (found := self._find(name[1].decode(errors="replace")))):
            return Text(Id.NOISE_REPLY, meta_xml({"status": "failed"}))
        first = found[1][0]
        runs = [run.data for run in found[1] if run.data.shape[1:] == first.data.shape[1:]]
        sigma = np.sqrt(energy(data := np.concatenate(runs, dtype=complex), (0, 2)) / data[:, 0].size)
        summary = {
            "status": "success",
            "channels": len(sigma),
            "min_sigma": sigma.min(),
            "mean_sigma": sigma.mean(),
            "max_sigma": sigma.max(),
            "noise_dwell_time_us": first.heads["sample_time_us"][0],
        }
        return Text(Id.NOISE_REPLY, meta_xml({name: str(value) for name, value in summary.items()}))
