import os
import subprocess
import sys
import tracemalloc

import h5py
import ismrmrd
import numpy as np
import pytest

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.io import heap, wire
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.sources import open_raw
from mocostream.gadgets.messages import Header
from mocostream.gadgets.mrd.records import Flag
from support.finished_images import HEADER
from support.plain_chain import random_readouts

RUNS = [random_readouts(3, coils=4, columns=0), random_readouts(300), random_readouts(2, samples=0)]


def rows(messages):
    """A stream's readouts one by one, however they were cut into runs."""
    return [
        (head.tobytes(), data.shape, data.tobytes(), k.shape, k.tobytes())
        for run in messages
        if not isinstance(run, Header)
        for head, data, k in zip(run.heads, run.data, run.trajectory, strict=True)
    ]


def read(path, **options):
    with open_raw(path, **options) as scan:
        return list(scan)


def stream_bytes(messages):
    return b"".join(map(wire.encode, messages)) + wire.CLOSE


def measurement(identifier="", needs="", coils=""):
    dependency = f"<dependencyType>Noise</dependencyType><measurementID>{needs}</measurementID>"
    labels = "".join(f"<coilLabel><coilName>{name}</coilName></coilLabel>" for name in coils)
    return Header(
        f"<ismrmrdHeader><measurementInformation><measurementID>{identifier}</measurementID>"
        f"<measurementDependency>{dependency}</measurementDependency></measurementInformation>"
        f"<acquisitionSystemInformation>{labels}</acquisitionSystemInformation></ismrmrdHeader>".encode()
    )


def write_groups(path, **groups):
    with h5py.File(path, "w") as file:
        for name, messages in groups.items():
            write_raw(path.with_suffix(".one"), messages)
            with h5py.File(path.with_suffix(".one")) as one:
                one.copy("dataset", file, name)
    return path


def test_a_written_file_reads_back_and_counts_its_readouts(tmp_path):
    write_raw(tmp_path / "raw.h5", [HEADER, *RUNS])
    with open_raw(tmp_path / "raw.h5") as scan:
        assert (scan.total, scan.done) == (305, 0)
        header, *runs = scan
    assert (header.xml, rows(runs), scan.done) == (HEADER.xml, rows(RUNS), 305)


def test_the_reference_library_reads_our_files_and_we_read_its(tmp_path):
    run = random_readouts(3)
    write_raw(tmp_path / "ours.h5", [HEADER, run])
    with (
        ismrmrd.Dataset(str(tmp_path / "ours.h5"), mode="r") as ours,
        ismrmrd.Dataset(str(tmp_path / "theirs.h5"), "study/scan 1") as theirs,
    ):
        np.testing.assert_array_equal(ours.read_acquisition(2).data, run.data[2])
        np.testing.assert_array_equal(ours.read_acquisition(2).traj, run.trajectory[2])
        theirs.write_xml_header(ours.read_xml_header())
        for index in range(3):
            theirs.append_acquisition(ours.read_acquisition(index))
    assert rows(read(tmp_path / "theirs.h5")) == rows([run])


def test_a_stream_file_and_a_pipe_give_the_same(tmp_path):
    (tmp_path / "raw.mrd").write_bytes(stream_bytes([HEADER, *RUNS]))
    assert rows(read(tmp_path / "raw.mrd")) == rows(RUNS)
    program = (
        "import sys; from mocostream.gadgets.io import sources, raw_file\n"
        "with sources.open_raw('-') as scan: raw_file.write_raw(sys.argv[1], scan)"
    )
    subprocess.run(
        [sys.executable, "-c", program, tmp_path / "out.h5"], input=stream_bytes([HEADER, *RUNS]), check=True
    )
    assert rows(read(tmp_path / "out.h5")) == rows(RUNS)


def test_the_input_is_left_as_it_was(tmp_path):
    write_raw(path := tmp_path / "raw.h5", [HEADER, *RUNS])
    os.utime(path, (1, 1))
    with open_raw(path) as scan, h5py.File(path, "r") as other:
        assert len(rows(scan)) == len(other["dataset/data"])
    assert path.stat().st_mtime == 1


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(heap, "BLOCK_BYTES", 2**18)
    write_raw(tmp_path / "raw.h5", [HEADER, *[random_readouts(50, coils=16, samples=512)] * 6])
    tracemalloc.start()
    with open_raw(tmp_path / "raw.h5") as scan:
        count = sum(1 for _ in scan)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count > 50 and peak < 2**21


@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.9, 0.9999])
@pytest.mark.parametrize("kind", ["hdf5", "stream"])
def test_a_cut_file_is_refused_by_name(tmp_path, kind, share):
    write_raw(path := tmp_path / "raw.h5", [HEADER, *RUNS])
    whole = path.read_bytes() if kind == "hdf5" else stream_bytes([HEADER, *RUNS])
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(Refusal, match=r"^\S*raw.h5: .*(cut|empty)"):
        read(path)


def test_an_unfinished_copy_padded_with_zeros_is_refused_before_any_readout(tmp_path):
    write_raw(path := tmp_path / "raw.h5", [HEADER, *[random_readouts(300)] * 70])
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 3].ljust(len(whole), b"\0"))
    with pytest.raises(Refusal, match="cut short"), open_raw(path):
        pass


def test_foreign_files_are_refused_by_name(tmp_path):
    (tmp_path / "text.h5").write_text("hello")
    with h5py.File(tmp_path / "kspace.h5", "w") as file:
        file["dataset/data"] = np.zeros(4)
    write_raw(tmp_path / "headless.h5", RUNS)
    (tmp_path / "folder.h5").mkdir()
    causes = {
        "text": "not ISMRMRD",
        "kspace": "no ISMRMRD",
        "headless": "no XML",
        "absent": "no such",
        "folder": "directory",
    }
    for name, cause in causes.items():
        with pytest.raises(Refusal, match=f"{name}.h5: .*{cause}"):
            read(tmp_path / f"{name}.h5")


@pytest.mark.parametrize(("coils", "cause"), [(3, "readout 7 is damaged"), (limits.COILS + 1, "limits")])
def test_a_head_that_misstates_its_size_is_refused(tmp_path, coils, cause):
    write_raw(tmp_path / "raw.h5", [HEADER, random_readouts(9)])
    with h5py.File(tmp_path / "raw.h5", "r+") as file:
        record = file["dataset/data"][7:8]
        record["head"]["active_channels"] = coils
        file["dataset/data"][7:8] = record
    with pytest.raises(Refusal, match=cause):
        read(tmp_path / "raw.h5")


def test_noise_from_another_file_goes_first_with_its_coils_matched_by_label(tmp_path):
    noise, run = random_readouts(2, coils=3, seed=1, flags=Flag.NOISE), random_readouts(2, coils=3)
    write_raw(tmp_path / "noise.h5", [measurement(coils="CAB"), noise, random_readouts(5, coils=3)])
    write_raw(tmp_path / "raw.h5", [measurement(coils="ABC"), run])
    _, *runs = read(tmp_path / "raw.h5", noise=tmp_path / "noise.h5")
    expected = np.concatenate([noise.data[:, [1, 2, 0]], run.data])
    np.testing.assert_array_equal(np.concatenate([each.data for each in runs]), expected)


@pytest.mark.parametrize(("coils", "flags", "cause"), [("AB", 0, "flagged"), ("AX", Flag.NOISE, "coils B")])
def test_an_unsuitable_noise_file_is_refused(tmp_path, coils, flags, cause):
    write_raw(tmp_path / "noise.h5", [measurement(coils=coils), random_readouts(2, flags=flags)])
    write_raw(tmp_path / "raw.h5", [measurement(coils="AB"), random_readouts(2)])
    with pytest.raises(Refusal, match=f"^\\S*noise.h5: .*{cause}"):
        read(tmp_path / "raw.h5", noise=tmp_path / "noise.h5")


def test_a_converters_adjustment_group_gives_its_noise_to_the_scan(tmp_path):
    noise, run = random_readouts(2, seed=1, flags=Flag.NOISE), random_readouts(4)
    path = write_groups(
        tmp_path / "raw.h5", dataset_1=[measurement("1"), noise], dataset_2=[measurement("2", "1"), run]
    )
    assert rows(read(path)) == rows([noise, run])


def test_a_neighbouring_group_that_cannot_give_noise_is_passed_over(tmp_path):
    run = random_readouts(4)
    path = write_groups(
        tmp_path / "raw.h5", a=[measurement("1"), random_readouts(2)], b=[measurement("2", "1"), run]
    )
    assert rows(read(path)) == rows([run])


def test_several_scans_need_a_choice(tmp_path):
    path = write_groups(tmp_path / "raw.h5", a=[HEADER, RUNS[0]], b=[HEADER, RUNS[1]])
    with pytest.raises(Refusal, match="a, b with --group"):
        read(path)
    with pytest.raises(Refusal, match="only in a, b"):
        read(path, group="c")
    assert rows(read(path, group="/b")) == rows(RUNS[1:2])
