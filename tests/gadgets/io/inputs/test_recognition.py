import h5py
import nibabel
import numpy as np
import pytest
from scipy.io import savemat

from mocostream.chains.api import reconstruct
from mocostream.core.errors import Refusal


def test_known_formats_are_named_with_the_way_on(tmp_path):
    files = {
        "renamed": (bytes(34) + b"GE_MED_NMR", "GE P-file.*ge2ismrmrd"),
        "P12345.7": (b"\2abc", "GE P-file"),
        "scan.lab": (b"abc", "philips_to_ismrmrd"),
        "study/rawdata.job0": (b"abc", "bruker_to_ismrmrd"),
        "study/acqp": (b"##TITLE", "Bruker"),
        "k.cfl": (bytes(64), "BART.*reconstruct_arrays"),
        "IM_0001": (bytes(128) + b"DICM", "DICOM.*not raw data"),
        "tse.seq": (b"# Pulseq sequence file", "--sequence"),
        "meas.zip": (b"PK", "unpack"),
    }
    (tmp_path / "study").mkdir()
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    savemat(tmp_path / "k.mat", {"k": np.ones(3)})
    np.save(tmp_path / "k.npy", np.ones(3))
    nibabel.save(nibabel.Nifti1Image(np.ones((2, 2, 2)), np.eye(4)), tmp_path / "head.nii")
    with h5py.File(tmp_path / "ScanArchive_1.h5", "w"), h5py.File(tmp_path / "knee.h5", "w") as file:
        file["kspace"], file["ismrmrd_header"] = np.ones(3), b"<ismrmrdHeader/>"
    others = {"k.mat": "MATLAB", "k.npy": "NumPy", "head.nii": "NIfTI", "study": "Bruker"}
    others |= {"ScanArchive_1.h5": "ScanArchive.*ge2ismrmrd", "knee.h5": "fastMRI"}
    for name, cause in ({name: cause for name, (_, cause) in files.items()} | others).items():
        with pytest.raises(Refusal, match=f"{name}: it is .*{cause}"):
            reconstruct(tmp_path / name)
