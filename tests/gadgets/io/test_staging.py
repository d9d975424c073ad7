from pathlib import Path

import pytest

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.staging import staged


def contents(folder):
    return {str(path.relative_to(folder)): path.is_dir() or path.read_text() for path in folder.rglob("*")}


def write(targets, **options):
    with staged(targets, **options) as paths:
        for path in paths:
            path.write_text("new")


def test_files_appear_together_at_the_end(tmp_path):
    targets = [tmp_path / "a.nii.gz", tmp_path / "deeper" / "b.csv"]
    with staged(targets) as paths:
        for path in paths:
            path.write_text("new")
        assert paths[0].name.endswith(".nii.gz") and not any(target.exists() for target in targets)
    assert contents(tmp_path) == {"a.nii.gz": "new", "deeper": True, "deeper/b.csv": "new"}


def test_an_interruption_leaves_what_was_there(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), staged([tmp_path / "a", tmp_path / "b"], force=True) as paths:
        paths[0].write_text("new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a": "old"}


def test_a_failure_among_the_last_moves_is_undone(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(FileNotFoundError), staged([tmp_path / name for name in "abc"], force=True) as paths:
        for path in paths[:2]:
            path.write_text("new")
    assert contents(tmp_path) == {"a": "old"}


def test_only_force_replaces_and_it_keeps_a_private_file_private(tmp_path):
    (target := tmp_path / "a").write_text("old")
    target.chmod(0o600)
    with pytest.raises(Refusal, match="--force"):
        write([target])
    write([target], force=True)
    assert contents(tmp_path) == {"a": "new"} and target.stat().st_mode & 0o777 == 0o600


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    with pytest.raises(Refusal, match="exists"), staged([tmp_path / "a"]) as [path]:
        path.write_text("new")
        (tmp_path / "a").write_text("another's")
    assert contents(tmp_path) == {"a": "another's"}


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_refused_under_any_name_even_with_force(tmp_path, link):
    (tmp_path / "raw").write_text("precious")
    link(tmp_path / "alias", tmp_path / "raw")
    for output, source in [("alias", "raw"), ("raw", "alias"), ("absent/../raw", "raw")]:
        with pytest.raises(Refusal, match="is an input"):
            write([tmp_path / output], inputs=[tmp_path / source], force=True)
    assert contents(tmp_path) == {"raw": "precious", "alias": "precious"}


def test_two_names_for_one_output_are_refused(tmp_path):
    (tmp_path / "alias").symlink_to(tmp_path / "a")
    with pytest.raises(Refusal, match="two outputs"):
        write([tmp_path / "a", tmp_path / "alias"], force=True)


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "alias").symlink_to(tmp_path / "a")
    write([tmp_path / "alias"])
    assert (tmp_path / "alias").is_symlink() and (tmp_path / "a").read_text() == "new"


def test_impossible_places_are_refused(tmp_path):
    (tmp_path / "file").touch()
    for targets, cause in [
        ([tmp_path], "not a regular file"),
        ([tmp_path / "file" / "a"], "not a folder"),
        ([tmp_path / "a", tmp_path / "a" / "b"], "folder of another output"),
    ]:
        with pytest.raises(Refusal, match=cause):
            write(targets, force=True)
