"""The gadget that writes files."""

from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path
from uuid import uuid4

from mocostream.gadgets.base import Gadget
from mocostream.gadgets.io.outputs import Outputs, prepare
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Message

SCAN = "{scan}"


class Export(Gadget):
    """Write the results to files when the scan ends. It comes last in a chain, and may be repeated.

    In a name, {scan} stands for the raw file's name without its suffix or, for a scan that is no
    file, for the time at which it began and a few random letters. Existing files are replaced only
    under --force.
    """

    needs = ("images",)
    precedes = ()
    per_image = False
    writes_files = True

    images: Path | None = None
    """NAME.h5 for ISMRMRD, NAME.nii or NAME.nii.gz for NIfTI, NAME.cfl for BART, or a folder for DICOM."""
    motion: Path | None = None
    """This is a CSV file for the pose and weight of each shot."""
    fields: Path | None = None
    """This is a .npy file for the displacement fields."""
    report: Path | None = None
    """This is an HTML file for the operator's report."""
    kspace: Path | None = None
    """NAME.h5 or NAME.cfl for the motion-corrected samples; on a server, set `recover.kspace` too."""
    signal: Path | None = None
    """A CSV file for the breathing and heartbeat of a gated scan."""

    def outputs(self, scan: str | None) -> Outputs:
        scan = scan or f"{datetime.now():%Y%m%d-%H%M%S}-{uuid4().hex[:6]}"
        paths = (self.images, self.motion, self.fields, self.report, self.kspace, self.signal)
        return Outputs(*(path and Path(str(path).replace(SCAN, scan)) for path in paths))

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        outputs = self.outputs(None)
        with Staging() as staging, closing(prepare([outputs], staging)) as results:
            for message in stream:
                results.add(message)
                yield message
            if results.series_present():
                outputs.write(results, staging)
