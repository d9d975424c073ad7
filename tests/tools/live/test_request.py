import json

import pytest

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.wire import Id, Text
from mocostream.tools.live import gadgetron_files
from mocostream.tools.live.request import plan
from mocostream.tools.live.settings import Settings


def planned(config, parameters=None, **settings):
    config = (
        Text(Id.CONFIG_NAME, config.encode()) if isinstance(config, str) else Text(Id.CONFIG_TEXT, config)
    )
    text = (
        parameters if isinstance(parameters, bytes) else json.dumps({"parameters": parameters or {}}).encode()
    )
    return plan(config, text, Settings(**settings))


def previews(wanted):
    return wanted.chain.gadgets[wanted.chain.gadget_names.index("preview")].every


@pytest.mark.parametrize(
    ("config", "parameters", "chain"),
    [
        ("rigid", {}, "rigid"),
        ("mocostream_rigid.xml", {}, "rigid"),
        ("default.xml", {}, "sense"),
        ("openrecon", {}, "sense"),
        (b'<?xml version="1.0"?>\n', {}, "sense"),
        (b"<configuration/>", {}, "sense"),
        (b'<configuration><property name="chain" value="rigid"/></configuration>', {}, "rigid"),
        ("other", {"config": "rigid", "customconfig": ""}, "rigid"),
        ("other", {"config": "other", "customconfig": "rigid"}, "rigid"),
    ],
)
def test_which_chain_runs(config, parameters, chain):
    assert planned(config, parameters, chain="sense").chain.name == chain


def test_the_clients_settings_follow_the_operators():
    operators = ("preview.every=2", "output.pixels=int16", "output.poses=true")
    assert previews(planned("", overrides=operators)) == 2
    wanted = planned("", {"preview.every": 3, "output.poses": "False"}, overrides=operators)
    assert (previews(wanted), wanted.output.pixels, wanted.output.poses) == (3, "int16", False)


def test_output_properties_in_both_spellings():
    wanted = planned(
        b"""<configuration xmlns="urn:x"><property name="chain" value="rigid"/>
        <property name="output.pixels" value="uint16"/><property name="preview.every" value="1"/>
        <property><name>output.poses</name><value>true</value></property></configuration>"""
    )
    assert (previews(wanted), wanted.output.pixels, wanted.output.poses) == (1, "uint16", True)


@pytest.mark.parametrize(
    ("config", "parameters", "cause"),
    [
        ("../chains/rigid.yaml", {}, "chain"),
        ("rigid", {"customconfig": "/etc/chain.yaml"}, "chain"),
        (b"gadgets: [os.system]", {}, "gadget"),
        (b"gadgets: [export]", {}, "writes files"),
        ("rigid", {"recover.iterations": 10**9}, "less than or equal"),
        ("rigid", {"output.pixel": "int16"}, "pixels"),
        ("rigid", {"output.pixels": "int8"}, "int16"),
        ("rigid", b'{"parameters": []}', "JSON"),
        ("rigid", b'{"a":' * 10**5, "JSON"),
        (b"<configuration>" * 9000 + b"</configuration>" * 7000, {}, "well-formed"),
        (b"<configuration>" * 7000 + b"</configuration>" * 7000, {}, "nested"),
    ],
    ids=range(11),
)
def test_refusals(config, parameters, cause):
    with pytest.raises(Refusal, match=cause):
        planned(config, parameters)


def test_int16_is_refused_inside_gadgetron():
    with pytest.raises(Refusal, match="uint16"):
        planned("rigid", {"output.pixels": "int16"}, inside_gadgetron=True)


def test_a_deployed_chain_file_keeps_its_name_and_may_leave_a_path_empty(tmp_path):
    gadgets = "[whiten_noise, accumulate_shots, combine_coils, lapnet: {weights: null}, recover_fields]"
    (file := tmp_path / "liver.yaml").write_text(f"gadgets: {gadgets}")
    xml = gadgetron_files.gadgetron_xml(str(file), [], gadgetron_files.execute())
    assert plan(Text(Id.CONFIG_TEXT, xml), b"", Settings(inside_gadgetron=True)).chain.name == "liver"
