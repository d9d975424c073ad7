"""A simulated scan as the start of a stream."""

from collections.abc import Iterator

from mocostream.core.simulation.scan import SimulatedScan
from mocostream.gadgets.io.arrays import scan_from_arrays
from mocostream.gadgets.messages import Message


def simulated_messages(scan: SimulatedScan) -> Iterator[Message]:
    return scan_from_arrays(scan.data, scan.k, scan.protocol.grid, scan.noise, scan.protocol.sampling)
