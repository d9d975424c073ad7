from contextlib import suppress
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mocostream.chains import registry
from mocostream.chains.loading import load_chain, parse_chain, shipped_chains
from mocostream.chains.xml_dialect import gadget_elements
from mocostream.core.errors import Refusal

YAML = """\
# A short chain
gadgets:
  - accumulate_shots
  - combine_coils:
  - recover:
      strength: 1e-3
      prior: total_variation
"""
XML = """\
<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <version>2</version>
  <!-- A short chain -->
  <stream>
    <gadget><dll>mocostream</dll><classname>AccumulateShots</classname></gadget>
    <gadget><classname>combine_coils</classname></gadget>
    <gadget><name>Last</name><classname> Recover </classname>
      <property name="strength" value="1e-3"/>
      <property><name>prior</name><value>total_variation</value></property>
    </gadget>
  </stream>
</configuration>
"""
LEGACY = (
    XML.replace("<configuration>", '<gadgetronStreamConfiguration xmlns="http://gadgetron.sf.net/gadgetron">')
    .replace("</configuration>", "</gadgetronStreamConfiguration>")
    .replace("<stream>", "")
    .replace("</stream>", "")
)


@pytest.mark.parametrize("text", [YAML, XML, LEGACY], ids=["yaml", "xml", "legacy"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_both_dialects_as_people_save_them_give_one_chain(tmp_path, text, encoding, newline):
    text = text.replace("UTF-8", encoding.removesuffix("-sig"))
    (tmp_path / "mine.txt").write_text(text, encoding, newline=newline)
    chain = load_chain(tmp_path / "mine.txt")
    assert chain.gadget_names == ("accumulate_shots", "combine_coils", "recover")
    assert (chain.gadgets[-1].strength, chain.gadgets[-1].prior) == (0.001, "total_variation")


@pytest.mark.parametrize("name", shipped_chains())
def test_every_shipped_chain_survives_the_trip_through_xml(name):
    chain, root = load_chain(name), ElementTree.Element("configuration")
    root.extend(gadget_elements(chain))
    assert parse_chain(ElementTree.tostring(root), "copy.xml").settings() == chain.settings()


@pytest.mark.parametrize(
    "text",
    [
        "chain: rigid\nset: {recover.iterations: 3}",
        '<configuration><property name="chain" value="rigid"/>'
        '<property name="recover.iterations" value="3"/></configuration>',
    ],
)
def test_a_file_can_start_from_a_shipped_chain(text):
    expected = load_chain("rigid", ["recover.iterations=3", "recover.strength=2"])
    assert parse_chain(text.encode(), "mine", ["recover.strength = 2"]).settings() == expected.settings()


def test_a_property_can_refer_to_that_of_another_gadget():
    text = XML.replace('value="1e-3"/>', 'value="0.5"/><property name="penalty" value="strength@Last"/>')
    assert parse_chain(text.encode(), "mine").gadgets[-1].penalty == 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (YAML.replace("recover", "recovr"), "mine, line 5: unknown gadget 'recovr'; did you mean 'recover'"),
        (YAML.replace("strength", "strenght"), "mine, line 6: .*did you mean 'strength'"),
        (YAML.replace("1e-3", "-1"), "mine, line 6: recover.strength: .*greater than or equal to 0"),
        (YAML.replace("1e-3", "nan"), "line 6: recover.strength"),
        (YAML.replace("1e-3", "0,5"), "line 6: recover.strength: .*not '0,5'"),
        (YAML.replace("total_variation", "tv"), "line 7: .*'wavelet' or 'total_variation'"),
        (YAML.replace("prior", "strength"), "line 7: 'strength' is given twice"),
        (YAML.replace("      ", "    "), "line 5: .*indent its parameters"),
        (YAML.replace("      ", "\t"), "line 6: not valid YAML"),
        (YAML.replace("gadgets", "gadget"), "did you mean 'gadgets'"),
        (YAML.replace("  - accumulate_shots\n", ""), "combine_coils needs shots; put accumulate_shots"),
        (YAML + "  - track_viterbi", "line 8: track_viterbi must come before recover"),
        ("gadgets: [accumulate_shots]", "gives no images; end it with recover"),
        (XML.replace("Recover", "Recovery"), "mine, gadget 3: .*did you mean 'recover'"),
        (XML.replace("<property name", "<proprety name"), "gadget 3: .*did you mean 'property'"),
        (XML.replace(' value="1e-3"', ""), "needs one value"),
        (XML[:-10], "not well-formed"),
        ("", "empty"),
        ("chain: rigd", "did you mean 'rigid'"),
        ("gadgets: " + "[" * 5000, "nests at most"),
        ("gadgets: [&a recover, *a]", "no aliases"),
        ("gadgets: [" + "recover," * 40 + "]", "at most 32 gadgets"),
        ("#" * 300_000, "at most 262144 bytes"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_faulty_chain_is_refused_with_its_place(text, message):
    with pytest.raises(Refusal, match=message):
        parse_chain(text.encode(), "mine")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("recover.strength", "gadget.parameter=value"),
        ("strength=1", "gadget.parameter"),
        ("recovr.x=1", "'recover'"),
    ],
)
def test_a_faulty_setting_is_refused(setting, message):
    with pytest.raises(Refusal, match=message):
        load_chain("rigid", [setting])


def test_a_client_cannot_reach_files(tmp_path):
    (tmp_path / "mine.yaml").write_text(YAML)
    with pytest.raises(Refusal, match="unknown chain"):
        load_chain(tmp_path / "mine.yaml", trusted=False)
    with pytest.raises(Refusal, match="writes files"):
        parse_chain((YAML + "  - export: {images: out.h5}").encode(), "client", trusted=False)


@given(st.sampled_from([YAML, XML]), st.integers(0, 400), st.integers(0, 9), st.binary(max_size=6))
def test_a_damaged_chain_loads_or_is_refused(text, start, length, filling):
    with suppress(Refusal):
        damaged = text.encode()[:start] + filling + text.encode()[start + length :]
        assert parse_chain(damaged, "mine").gives("images")


def test_a_package_can_add_a_gadget_through_an_entry_point(tmp_path, monkeypatch, request):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info" / "entry_points.txt").write_text(
        "[mocostream.gadgets]\ngain = mine:Gain\n"
    )
    (tmp_path / "mine.py").write_text(
        "from mocostream.gadgets.base import ShotGadget\n"
        "class Gain(ShotGadget):\n    factor: float = 1\n    def process(self, shot): return shot\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry.installed_gadgets.cache_clear()
    request.addfinalizer(registry.installed_gadgets.cache_clear)
    assert (
        parse_chain(YAML.replace("combine_coils:", "gain: {factor: 2}").encode(), "mine").gadgets[1].factor
        == 2
    )
