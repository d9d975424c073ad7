"""Images as they leave a chain, for testing what writes them."""

from contextlib import closing

import numpy as np
from scipy.spatial.transform import Rotation

from mocostream.core.grid import Grid
from mocostream.gadgets.io.outputs import prepare
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Header, Image, Key, Motion, Series, Verdict, View
from mocostream.gadgets.mrd.records import READOUT_HEAD

OBLIQUE = Rotation.from_euler("xyz", [25, -40, 70], degrees=True).as_matrix()
"""Rows: read, phase and slice direction."""
CENTRE = np.array([12.0, -31, 47])
PLANE = Grid((11, 16), (33, 32))
HEADER = Header(
    """<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">
    <subjectInformation><patientName>Müller^Zoë</patientName><patientWeight_kg>61.5</patientWeight_kg>
      <patientID>PX-40417</patientID><patientBirthdate>1971-03-09</patientBirthdate>
      <patientGender>F</patientGender></subjectInformation>
    <studyInformation><studyDate>2024-05-06</studyDate><studyTime>07:08:09</studyTime><studyID>S77</studyID>
      <accessionNumber>880123</accessionNumber><studyInstanceUID>1.2.826.0.1.99.5</studyInstanceUID>
    </studyInformation>
    <measurementInformation><patientPosition>HFS</patientPosition><protocolName>t2_blade</protocolName>
      <frameOfReferenceUID>1.2.826.0.1.99.6</frameOfReferenceUID></measurementInformation>
    <sequenceParameters><TR>4000</TR><TE>90</TE><TE>120</TE></sequenceParameters>
    </ismrmrdHeader>""".encode()
)


def tissue(points):
    """An object without any symmetry: its brightness at (..., 3) points in left, posterior, superior."""
    return 1000 + (points - CENTRE) @ [7.0, -3, 11]


def finished_image(key=None, *, offset_mm=0.0, axes=OBLIQUE, grid=PLANE, series=Series.CORRECTED, **others):
    """`tissue` as seen by a slice or slab that lies `offset_mm` along its normal from `CENTRE`."""
    head = np.zeros((), READOUT_HEAD)
    head["read_dir"], head["phase_dir"], head["slice_dir"] = axes
    head["position"] = CENTRE + offset_mm * axes[2]
    points = head["position"] + np.tensordot(grid.positions(), axes[: len(grid.shape)], (0, 0))
    others.setdefault("pixels", tissue(points).astype(np.float32))
    return Image(key=key or Key(), view=View(grid, grid, head, 4.0), series=series, **others)


def moved_image(key=None, *, shots=3, level="corrected", fields=None, **others):
    poses = np.arange(shots)[:, None] * [1.5, -0.5, np.radians(2)]
    motion = Motion(key=key or Key(), poses=poses, weights=np.linspace(1, 0.25, shots), fields=fields)
    verdict = Verdict(level, f"This image is {level}.", 3.25, 0.3, 0.01)
    return finished_image(key, motion=motion, verdict=verdict, **others)


def save(outputs, messages, header=HEADER, force=False):
    """Write the outputs, and give the scan's summary."""
    with Staging(force=force) as staging, closing(prepare([outputs], staging)) as results:
        for message in (header, *messages):
            results.add(message)
        outputs.write(results, staging)
    return results.summary()
