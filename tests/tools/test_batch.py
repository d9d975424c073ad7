import csv
import os
import shutil

import h5py
import psutil
import pytest
from typer import Exit

from mocostream.chains import loading
from mocostream.chains.loading import load_chain
from mocostream.core.errors import Refusal
from mocostream.gadgets.export.export import Export
from mocostream.gadgets.io.continuous import continuous_messages
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.tools import batch
from mocostream.tools.batching import cluster, run
from mocostream.tools.batching.study import alone_in
from support.breathing import breathing_scan
from support.plain_chain import DEADLY, FAULTY, REFUSED, plain_chain, plain_scan


@pytest.fixture(scope="module")
def client():
    with (
        cluster.dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        cluster.local_cluster(2) as client,
    ):
        yield client


@pytest.fixture
def study(tmp_path, client, monkeypatch):
    """A function that runs the command on tmp_path/raw, with the shared cluster as the existing one."""
    (tmp_path / "raw").mkdir()

    def batch_with(chain=None, output=tmp_path / "out", **options):
        monkeypatch.setattr(loading, "load_chain", lambda *_: chain or plain_chain())
        secure = {"distributed.comm.tls.ca-file": client.security.tls_ca_file}
        secure["distributed.comm.tls.client.cert"] = client.security.tls_client_cert
        secure["distributed.comm.tls.client.key"] = client.security.tls_client_key
        try:
            with cluster.dask.config.set(secure):
                batch.command(tmp_path / "raw", output, scheduler=client.scheduler.address, **options)
        except Exit as stop:
            return stop.exit_code, summary(output)
        return 0, summary(output)

    return batch_with


def summary(folder):
    with (folder / "summary.csv").open(newline="") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def statuses(result):
    return result[0], [row["status"] for row in result[1].values()]


def brightness(path):
    with h5py.File(path) as file:
        return file["dataset/image_0/data"][()].mean()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_each_file_gets_its_output_and_row_and_a_bad_one_fails_alone(tmp_path, study, capsys):
    for name, value in {
        "a.h5": 1,
        "=b.v2.mrd": 2,
        "bug.h5": FAULTY,
        "refused.h5": REFUSED,
        "._a.h5": 1,
    }.items():
        plain_scan(tmp_path / "raw" / name, value)
    (tmp_path / "raw/cut.h5").write_bytes((tmp_path / "raw/a.h5").read_bytes()[:3000])
    (tmp_path / "raw/gone.h5").symlink_to("nowhere")
    (tmp_path / "raw/notes.txt").touch()
    status, rows = study()
    assert status == 1 and names(tmp_path / "out") == ["=b.v2.h5", "a.h5", "summary.csv"]
    assert [brightness(tmp_path / "out" / name) for name in ("a.h5", "=b.v2.h5")] == [1, 2]
    assert [rows["'=b.v2.mrd"][column] for column in ("status", "verdict", "motion_mm", "images")] == [
        "done",
        "corrected",
        "3.25",
        "2",
    ]
    errors = capsys.readouterr().err
    for name, cause in {
        "bug.h5": "a bug",
        "refused.h5": "angles",
        "cut.h5": "cut short",
        "gone.h5": "No such",
    }.items():
        assert (
            rows[name]["status"] == "failed" and cause in rows[name]["error"] and f"error: {name}: " in errors
        )


def test_a_second_run_does_only_what_is_missing(tmp_path, study):
    for name in "ab":
        plain_scan(tmp_path / f"raw/{name}.h5")
    first = study()
    (tmp_path / "out/b.h5").unlink()
    os.utime(tmp_path / "out/a.h5", (1, 1))
    second = study()
    assert statuses(second) == (0, ["skipped", "done"]) and (tmp_path / "out/a.h5").stat().st_mtime == 1
    assert second[1]["a.h5"] == first[1]["a.h5"] | {"status": "skipped"}
    assert statuses(study(motion=True)) == (0, ["done", "done"]) and (tmp_path / "out/a.motion.csv").exists()
    assert statuses(study(motion=True)) == (0, ["skipped", "skipped"])


def test_another_chain_or_input_is_neither_skipped_nor_replaced_unasked(tmp_path, study):
    for name in "ab":
        plain_scan(tmp_path / f"raw/{name}.h5")
    study()
    assert (
        statuses(study(plain_chain(gain=3))) == (1, ["failed", "failed"])
        and brightness(tmp_path / "out/a.h5") == 1
    )
    os.utime(plain_scan(tmp_path / "raw/b.h5", 5), (1, 1))
    assert statuses(study()) == (1, ["skipped", "failed"])
    assert statuses(study(update=True)) == (0, ["skipped", "done"]) and brightness(tmp_path / "out/b.h5") == 5
    assert statuses(study(force=True)) == (0, ["done", "done"])


@pytest.mark.parametrize("option", ["update", "force"])
def test_no_file_of_the_old_scan_stays_beside_the_new_images(tmp_path, study, option):
    plain_scan(tmp_path / "raw/a.h5")
    exports = Export(images=tmp_path / "out/{scan}.nii", motion=tmp_path / "elsewhere/{scan}.csv")
    study(plain_chain(exports), motion=True, report=True)
    assert names(tmp_path / "out") == ["a.h5", "a.html", "a.motion.csv", "a.nii", "summary.csv"]
    os.utime(plain_scan(tmp_path / "raw/a.h5", 5), (1, 1))
    assert statuses(study(**{option: True})) == (0, ["done"]) and brightness(tmp_path / "out/a.h5") == 5
    assert names(tmp_path / "out") == ["a.h5", "summary.csv"] and names(tmp_path / "elsewhere") == ["a.csv"]


def test_files_of_the_same_scan_and_chain_are_kept_up_and_a_users_own_stay(tmp_path, study):
    plain_scan(tmp_path / "raw/a.h5")
    study(motion=True)
    (tmp_path / "out/a.html").write_text("my notes")
    assert "a.html was made with another" in study(report=True)[1]["a.h5"]["error"]
    study(force=True)
    assert statuses(study(motion=True)) == (0, ["skipped"])
    study(plain_chain(gain=2), update=True)
    assert names(tmp_path / "out") == ["a.h5", "a.html", "summary.csv"]


def test_a_failed_update_keeps_the_earlier_files_and_says_so(tmp_path, study):
    plain_scan(tmp_path / "raw/a.h5")
    study(motion=True)
    os.utime(plain_scan(tmp_path / "raw/a.h5", REFUSED), (1, 1))
    assert "a.h5 is still that of an earlier run" in study(update=True)[1]["a.h5"]["error"]
    assert names(tmp_path / "out") == ["a.h5", "a.motion.csv", "summary.csv"]


def test_another_scan_with_the_same_name_size_and_time_is_done_again_and_a_copy_is_not(tmp_path, study):
    os.utime(raw := plain_scan(tmp_path / "raw/a.h5", 1), (1, 1))
    size = raw.stat().st_size
    study()
    shutil.copy2(raw, tmp_path / "copy").replace(raw)
    assert statuses(study()) == (0, ["skipped"])
    os.utime(plain_scan(raw, 2), (1, 1))
    assert raw.stat().st_size == size
    assert statuses(study()) == (0, ["done"]) and brightness(tmp_path / "out/a.h5") == 2


def test_a_broken_heap_in_an_input_or_an_earlier_output_fails_that_file_alone(tmp_path, study):
    for name in "abc":
        plain_scan(tmp_path / f"raw/{name}.h5")
    study()
    (tmp_path / "out/a.h5").unlink()
    for path in (tmp_path / "raw/a.h5", tmp_path / "out/b.h5"):
        start, rest = path.read_bytes().split(b"GCOL", 1)
        path.write_bytes(start + b"GCOL" + rest[:12] + bytes(512) + rest[524:])
    result = study()
    assert statuses(result) == (1, ["failed", "failed", "skipped"])
    assert "damaged" in result[1]["a.h5"]["error"] and "--force" in result[1]["b.h5"]["error"]


def test_subfolders_are_mirrored_and_results_among_them_are_no_inputs(tmp_path, study):
    for value, name in enumerate(["p1/a.h5", "p2/day/a.h5", ".trash/a.h5"], 1):
        (tmp_path / "raw" / name).parent.mkdir(parents=True)
        plain_scan(tmp_path / "raw" / name, value)
    (tmp_path / "raw/p1/loop").symlink_to(tmp_path / "raw")
    with pytest.raises(Refusal, match="--recursive"):
        study()
    with pytest.raises(Refusal, match="holds the inputs"):
        study(output=tmp_path / "raw/p1", recursive=True)
    for status in ("done", "skipped"):
        _, rows = study(output=tmp_path / "raw/results", recursive=True)
        assert {name: row["status"] for name, row in rows.items()} == {
            "p1/a.h5": status,
            "p2/day/a.h5": status,
        }
    assert [brightness(tmp_path / "raw/results" / name) for name in rows] == [1, 2]


def test_other_formats_are_found_with_their_sequences_unless_their_conversion_is_there(tmp_path, study):
    for name in ("a.h5", "a.dat", "b.dat", "c.mrd2", "d.h5"):
        plain_scan(tmp_path / "raw" / name)
    (tmp_path / "raw/d.seq").write_text("no sequence")
    _, rows = study()
    assert {name: row["status"] for name, row in rows.items()} == {
        "a.h5": "done",
        "b.dat": "done",
        "c.mrd2": "done",
        "d.h5": "failed",
    }
    assert "d.seq" in rows["d.h5"]["error"]
    assert statuses(study(sequence=tmp_path / "raw/d.seq", update=True)) == (1, ["failed"] * 4)


def test_a_breathing_signal_is_written_and_goes_with_its_images(tmp_path, study):
    write_raw(tmp_path / "raw/a.h5", continuous_messages(breathing_scan()))
    with pytest.raises(Refusal, match="no breathing signal"):
        study(signal=True)
    assert not (tmp_path / "out").exists()
    assert statuses(study(load_chain("free_breathing", ["fit_patterns.matrix=32"]), signal=True)) == (
        0,
        ["done"],
    )
    assert names(tmp_path / "out") == ["a.h5", "a.signal.csv", "summary.csv"]
    os.utime(plain_scan(tmp_path / "raw/a.h5"), (1, 1))
    study(update=True)
    assert names(tmp_path / "out") == ["a.h5", "summary.csv"]


def test_a_second_batch_into_the_same_folder_is_refused(tmp_path, study):
    plain_scan(tmp_path / "raw/a.h5")
    with alone_in(tmp_path / "out"), pytest.raises(Refusal, match="another batch"):
        study()
    assert statuses(study()) == (0, ["done"])


def test_files_that_no_batch_made_need_force(tmp_path, study):
    plain_scan(tmp_path / "raw/a.h5")
    (tmp_path / "out").mkdir()
    for name in ("a.h5", "summary.csv"):
        (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(Refusal, match=r"summary\.csv exists"):
        study()
    (tmp_path / "out/summary.csv").unlink()
    assert statuses(study(update=True)) == (1, ["failed"]) and (tmp_path / "out/a.h5").read_text() == "mine"


def test_no_input_is_written_over_and_no_output_is_shared(tmp_path, study):
    for name in ("a.h5", "b.h5", "b.mrd"):
        plain_scan(tmp_path / "raw" / name)
    before = (tmp_path / "raw/b.h5").read_bytes()
    (tmp_path / "alias").symlink_to("raw")
    with pytest.raises(Refusal, match="holds the inputs"):
        study(output=tmp_path / "alias", force=True)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a.h5").symlink_to(tmp_path / "raw/b.h5")
    assert statuses(study(force=True)) == (1, ["failed", "done", "failed"])
    assert (tmp_path / "raw/b.h5").read_bytes() == before


def test_a_chains_exports_are_named_after_each_scan(tmp_path, study, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain_scan(tmp_path / "raw/a.h5")
    assert statuses(study(plain_chain(Export(motion="motion/{scan}.csv")))) == (0, ["done"])
    assert names(tmp_path / "motion") == ["a.csv"]


def test_an_interrupted_run_keeps_what_is_done_and_the_next_finishes(tmp_path, study, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    for name in "abcd":
        plain_scan(tmp_path / f"raw/{name}.h5")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run, "announce", interrupt)
        study()
    assert sorted(row["status"] for row in summary(tmp_path / "out").values()) == ["done", *["pending"] * 3]
    status, found = statuses(study())
    assert status == 0 and "skipped" in found
    assert names(tmp_path / "out") == ["a.h5", "b.h5", "c.h5", "d.h5", "summary.csv"]


def test_the_local_cluster_listens_on_loopback_alone_and_only_to_its_own_client(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    listening = [each.laddr.ip for p in processes for each in p.net_connections() if each.status == "LISTEN"]
    assert len(processes) == 3 and set(listening) == {"127.0.0.1"}
    with pytest.raises(Refusal, match="no Dask scheduler"):
        cluster.existing_cluster(client.scheduler.address)


def test_a_worker_killed_while_it_writes_loses_nothing_and_leaves_nothing(tmp_path, study, client):
    plain_scan(tmp_path / "raw/a.h5", 4)
    (tmp_path / "fuse").touch()
    before = set(client.run(os.getpid).values())
    assert statuses(study(plain_chain(die_once_for=str(tmp_path / "fuse")), motion=True)) == (0, ["done"])
    assert (
        names(tmp_path / "out") == ["a.h5", "a.motion.csv", "summary.csv"]
        and brightness(tmp_path / "out/a.h5") == 4
    )
    assert before - set(client.run(os.getpid).values())


def test_a_file_that_kills_every_worker_fails_alone(tmp_path, study):
    for name, value in {"a": 1, "b": DEADLY, "c": 3, "d": 4}.items():
        plain_scan(tmp_path / f"raw/{name}.h5", value)
    result = study()
    assert (
        statuses(result) == (1, ["done", "failed", "done", "done"]) and "died" in result[1]["b.h5"]["error"]
    )
