import pytest

from mocostream.chains.runner import run_chain
from mocostream.core.errors import Refusal
from mocostream.gadgets.export.export import Export
from mocostream.gadgets.messages import Image
from support.finished_images import HEADER
from support.plain_chain import REFUSED, plain_chain, random_readouts


def test_each_scan_of_a_stream_gets_files_of_its_own_and_its_images_pass_on(tmp_path):
    chain = plain_chain(Export(images=tmp_path / "{scan}/out.nii", motion=tmp_path / "{scan}/motion.csv"))
    for _ in range(2):
        assert (
            sum(isinstance(message, Image) for message in run_chain(chain, [HEADER, random_readouts(1)])) == 1
        )
    assert [sorted(path.name for path in scan.iterdir()) for scan in tmp_path.iterdir()] == [
        ["motion.csv", "out.nii"]
    ] * 2


def test_a_failed_scan_leaves_nothing(tmp_path):
    readouts = random_readouts(2)
    readouts.data[1] = REFUSED
    with pytest.raises(Refusal):
        list(run_chain(plain_chain(Export(images=tmp_path / "out.h5")), [HEADER, readouts]))
    assert not list(tmp_path.iterdir())
