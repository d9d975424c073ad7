import h5py
import pytest

from mocostream.chains.api import reconstruct
from mocostream.chains.files import reconstruct_file
from mocostream.chains.loading import load_chain
from mocostream.core.errors import Refusal
from mocostream.gadgets.export.export import Export
from mocostream.gadgets.io.formats import report
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Header
from support.plain_chain import REFUSED, Paint, plain_chain, plain_scan
from support.scans import image_error, scan_of


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_options_and_export_gadgets_write_side_by_side(tmp_path):
    chain = plain_chain(Export(images=tmp_path / "{scan}.nii"), Export(motion=tmp_path / "m.csv"))
    finished = reconstruct_file(plain_scan(tmp_path / "knee.h5", 7), chain, Outputs(tmp_path / "out.h5"))
    assert [path.name for path in finished.files] == ["out.h5", "knee.nii", "m.csv"]
    assert names(tmp_path) == ["knee.h5", "knee.nii", "m.csv", "out.h5"]
    assert (finished.summary.images, finished.summary.verdict, finished.summary.motion_mm) == (
        2,
        "corrected",
        3.25,
    )
    with h5py.File(tmp_path / "out.h5") as file:
        assert (file["dataset/image_0/data"][()] == 7).all()


@pytest.mark.parametrize(
    ("outputs", "gadgets", "cause"),
    [
        (Outputs(), [], "no output"),
        (Outputs("out.png"), [], "no format"),
        (Outputs("raw.h5"), [], "is an input"),
        (Outputs("out.h5", motion="noise.h5"), [], "is an input"),
        (Outputs("out.h5", report="chain.yaml"), [], "is an input"),
        (Outputs("out.nii", motion="out_uncorrected.nii"), [], "two outputs"),
        (Outputs("out.h5"), [Export(images="{scan}.h5")], "is an input"),
        (Outputs("out.h5"), [Export(images="a.h5"), Paint()], "after all other"),
    ],
)
def test_outputs_are_checked_before_the_input_is_opened(tmp_path, monkeypatch, outputs, gadgets, cause):
    monkeypatch.chdir(tmp_path)
    for name in ("raw.h5", "noise.h5", "chain.yaml"):
        (tmp_path / name).write_text("not read")
    with pytest.raises(Refusal, match=cause):
        reconstruct_file(
            "raw.h5", plain_chain(*gadgets), outputs, noise="noise.h5", protect=["chain.yaml"], force=True
        )


@pytest.mark.parametrize(
    ("slices", "cause"), [((0,), "the angles are missing"), ((), "it holds no readouts")]
)
def test_a_refusal_names_the_file_once_and_leaves_nothing(tmp_path, slices, cause):
    raw = plain_scan(tmp_path / "raw.h5", REFUSED, slices)
    with pytest.raises(Refusal) as refusal:
        reconstruct_file(raw, plain_chain(), Outputs(tmp_path / "new" / "out.h5"))
    assert str(refusal.value).startswith(f"{raw}: {cause}") and names(tmp_path) == ["raw.h5"]


def test_if_the_last_output_fails_none_appears(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(report, "write", full_disk)
    chain = plain_chain(Export(report=tmp_path / "r.html"))
    with pytest.raises(Refusal, match=r"cannot write .*r\.html: No space"):
        reconstruct_file(
            plain_scan(tmp_path / "raw.h5"), chain, Outputs(tmp_path / "dicom", tmp_path / "m.csv")
        )
    assert names(tmp_path) == ["raw.h5"]


def test_a_header_that_promises_too_few_blades_loses_none_from_a_file(tmp_path):
    header, *readouts = simulated_messages(scan_of())
    understated = Header(header.xml.replace(b"<maximum>9</maximum>", b"<maximum>7</maximum>"))
    streamed = reconstruct([understated, *readouts], device="cpu")
    assert [len(motion.poses) for motion in streamed.motion] == [10] and "replaces" in streamed.warnings[-1]

    write_raw(tmp_path / "raw.h5", [understated, *readouts])
    result = reconstruct(tmp_path / "raw.h5", device="cpu")
    assert [len(motion.poses) for motion in result.motion] == [10]
    assert image_error(result, scan_of()) < 0.03
    summary = reconstruct_file(tmp_path / "raw.h5", load_chain("rigid"), Outputs(tmp_path / "out.h5")).summary
    assert (summary.images, summary.warnings) == (1, ())
