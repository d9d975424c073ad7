import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mocostream.chains.loading import SHIPPED, load_chain, parse_chain, shipped_chains
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.wire import Id
from mocostream.tools import deploy
from mocostream.tools.live.gadgetron_files import GUARD_MODULE, execute, gadgetron_xml
from support.live import CLOSE, header, launched, text

FOLDER = Path(__file__).parents[2] / "deploy" / "gadgetron"


@pytest.fixture
def share(tmp_path, monkeypatch):
    (tmp_path / "share/gadgetron/config").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "share/gadgetron"


def test_the_shipped_xml_is_current():
    """To renew it: python -m mocostream.tools.live.gadgetron_files deploy/gadgetron"""
    current = {f"mocostream_{chain}.xml": gadgetron_xml(chain, [], execute()) for chain in shipped_chains()}
    assert {path.name: path.read_bytes() for path in FOLDER.iterdir()} == current


def test_a_deployed_file_is_the_same_chain_and_a_lost_package_is_an_error(share, tmp_path, capsys):
    (mine := tmp_path / "mine.yaml").write_bytes((SHIPPED / "rigid.yaml").read_bytes())
    deploy.command(str(mine), tmp_path, ["preview.every=2"])
    assert "gadgetron_ismrmrd_client -f raw.h5 -c mocostream_mine.xml" in capsys.readouterr().out
    external = ElementTree.parse(share / "config/mocostream_mine.xml").find("stream/external")
    assert external[0].attrib == {"type": "python", "name": GUARD_MODULE, "target": "run"}
    inner = ElementTree.tostring(external.find("configuration"))
    assert parse_chain(inner, "inner").settings() == load_chain("rigid", ["preview.every=2"]).settings()

    (share / "python/mocostream.py").write_text("raise ImportError('it is gone')")
    environment = {"PYTHONPATH": str(share / "python")}
    with launched(GUARD_MODULE, environment, text(2, inner), header(), CLOSE) as (_, gadgetron):
        error = next(gadgetron.replies)
        assert error.id == Id.ERROR and "it is gone" in str(error)


def test_connect_and_force(share, tmp_path):
    for _ in range(2):
        deploy.command("rigid", tmp_path, connect="9100")
    with pytest.raises(Refusal, match="--force"):
        deploy.command("rigid", tmp_path, connect="9200")
    deploy.command("rigid", tmp_path, connect="9200", force=True)
    action = ElementTree.parse(share / "config/mocostream_rigid.xml").find("stream/external/connect")
    assert action.attrib == {"address": "127.0.0.1", "port": "9200"}


def test_nothing_is_written_for_what_would_not_run(share, tmp_path, monkeypatch):
    with pytest.raises(Refusal, match="not a Gadgetron's home"):
        deploy.command("rigid", share)
    with pytest.raises(Refusal, match="every"):
        deploy.command("rigid", tmp_path, ["preview.evry=1"])
    (tmp_path / "gadgetron.py").write_text("raise ImportError('no launcher')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(Refusal, match="no launcher"):
        deploy.command("rigid", tmp_path)
    monkeypatch.setenv("PATH", str(share))
    with pytest.raises(Refusal, match="there is none"):
        deploy.command("rigid", tmp_path)
    assert [path.name for path in share.rglob("*")] == ["config"]
