"""The gadget that sorts readouts into shots."""

from collections.abc import Iterator

from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Header, Message
from mocostream.gadgets.sorting.conventions import Conventions
from mocostream.gadgets.sorting.scan import ScanSorter


class AccumulateShots(Conventions):
    """Sort readouts into shots and images, however their producer wrote them.

    Units, oversampling and the counting of blades follow from the geometry of the samples and the header.
    A blade leaves with its last line, and an image ends with its last shot. Spikes and failed coils are
    mended, and the header is checked against the samples. The parameters are for what a file cannot tell.
    """

    needs = ("readouts",)
    gives = ("shots",)
    precedes = ("shots",)
    per_image = False

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        header = next(stream, None)
        if not isinstance(header, Header):
            raise Refusal("the scan does not start with a header")
        yield header
        yield from ScanSorter(header, self).sort(stream)
