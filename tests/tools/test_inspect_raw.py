import pytest
from PIL import Image

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.tools.inspect_raw import command
from support.dialects import Dialect, Protocol, written


def saved(folder, protocol, dialect):
    write_raw(folder / "raw.h5", written(protocol, dialect))
    return folder / "raw.h5"


def test_it_says_what_was_understood_and_plots_the_trajectory(tmp_path, capsys):
    raw = saved(tmp_path, Protocol(noise=1), Dialect(units="per metre", counter="repetition"))
    command(raw, plot=tmp_path / "k.png")
    text = " ".join(capsys.readouterr().out.split())
    for finding in ("136 in all, 8 noise", "2D PROPELLER", "in 1/m", "by repetition", "2 values of slice"):
        assert finding in text
    with Image.open(tmp_path / "k.png") as plot:
        assert len(plot.getcolors(2**24)) > 100
    with pytest.raises(Refusal, match="exists"):
        command(raw, plot=tmp_path / "k.png")


def test_it_names_the_setting_that_a_file_needs_and_takes_it(tmp_path, capsys):
    raw = saved(tmp_path, Protocol(), Dialect(units="absent"))
    with pytest.raises(Refusal, match=r"raw\.h5.*angle_step_deg"):
        command(raw, plot=tmp_path / "k.png")
    assert list(tmp_path.iterdir()) == [raw]
    command(raw, settings=["accumulate_shots.angle_step_deg=22.5"])
    assert "from angle_step_deg" in capsys.readouterr().out
