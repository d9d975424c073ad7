import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """The working folder holds what `make_samples.py` stored."""
    with tarfile.open(Path(__file__).with_name("samples.tar.xz")) as archive:
        archive.extraction_filter = lambda member, _: member  # Python 3.11.2 has no `filter` argument.
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path
