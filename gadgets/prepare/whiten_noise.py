"""The gadget that makes the coils' noise white."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mocostream.core.coils.prewhitening import sound_noise, whitening
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Header, Message, Noise, Notice, Readouts
from mocostream.gadgets.mrd.header import number
from mocostream.gadgets.mrd.records import Flag, check_size, flagged
from mocostream.gadgets.sorting.screening import has_block_of_zeros, image_data, kept_samples

FEWEST_SAMPLES = 32
SAMPLES_PER_COIL = 10
"""With fewer, the correlations would be mostly chance, and only each coil's own variance is used."""


@dataclass
class _NoiseScan:
    """These are sums over the noise readouts that have one number of coils."""

    products: np.ndarray
    dwell_us: float
    samples: int = 0
    rejected: int = 0
    """This many samples were in readouts that hold more than noise."""

    def add(self, head: np.ndarray, data: np.ndarray) -> None:
        data = data[:, kept_samples(head, data.shape[1])]
        if not (np.isfinite(data).all() and data.any()):
            return
        noise = sound_noise(data.astype(complex))
        if noise is None:
            self.rejected += data.shape[1]
        else:
            self.products += noise @ noise.conj().T * _ratio(float(head["sample_time_us"]), self.dwell_us)
            self.samples += noise.shape[1]


def _ratio(dwell_us: float, other_us: float) -> float:
    """The ratio is 1 where a producer left a dwell time unset."""
    return dwell_us / other_us if 0 < dwell_us < np.inf and 0 < other_us < np.inf else 1


class WhitenNoise(Gadget):
    """Mix the coils so that their noise is independent and of variance 1.

    The noise readouts before the first imaging readout give the covariance, which is scaled to the
    imaging readouts' dwell time and the receiver's noise bandwidth. Spikes are left out of it. Without a
    usable noise scan, data pass unchanged and the noise is estimated from the data.
    """

    needs = ("readouts",)
    precedes = ("shots",)
    per_image = False

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        scans: dict[int, _NoiseScan] = {}
        header, matrix, imaging = None, None, False
        for message in stream:
            if isinstance(message, Header):
                header = message
            if not isinstance(message, Readouts) or header is None:
                yield message
                continue
            check_size(*message.data.shape[1:])
            if (damaged := has_block_of_zeros(message.data)).any():  # whitening would hide the block
                message = replace(message, data=np.where(damaged[:, None, None], 0, message.data))
            heads, coils = message.heads, message.data.shape[1]
            if not imaging and message.data.size:
                first = int(np.append(image_data(message, header), True).argmax())
                for row in np.flatnonzero(flagged(heads[:first], Flag.NOISE)):
                    if coils not in scans:
                        scans[coils] = _NoiseScan(
                            np.zeros((coils, coils), complex), float(heads["sample_time_us"][row])
                        )
                    scans[coils].add(heads[row], message.data[row])
                imaging = first < len(heads)
                if imaging and coils in scans and scans[coils].rejected > scans[coils].samples:
                    yield Notice("the noise scan holds signal or interference, and is not used")
                elif imaging and coils in scans and scans[coils].samples >= FEWEST_SAMPLES:
                    matrix, colouring = whitening(_covariance(scans[coils], heads[first], header))
                    yield Noise(colouring)
                elif imaging and any(scan.samples for scan in scans.values()):
                    yield Notice(
                        f"the noise scan is too short or not of these {coils} coils, and is not used"
                    )
            if matrix is not None and coils == len(matrix):
                with np.errstate(all="ignore"):  # readouts that are not finite are reported later
                    message = replace(
                        message, data=matrix @ message.data if coils > 1 else matrix * message.data
                    )
            yield message


def _covariance(scan: _NoiseScan, head: np.ndarray, header: Header) -> np.ndarray:
    """Give an imaging readout's noise covariance, within the flat part of the receiver's passband."""
    passband = number(header.root, "acquisitionSystemInformation/relativeReceiverNoiseBandwidth", 1)
    scale = _ratio(scan.dwell_us, float(head["sample_time_us"])) / (passband if 0.1 < passband < 2 else 1)
    covariance = scan.products * (scale / scan.samples)
    return (
        covariance if scan.samples >= SAMPLES_PER_COIL * len(covariance) else np.diag(covariance.diagonal())
    )
