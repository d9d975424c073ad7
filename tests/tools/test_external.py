"""Through the real `python -m gadgetron` launcher."""

import pytest

from mocostream.gadgets.io.wire import Id
from mocostream.tools.live.gadgetron_files import ENTRY_MODULE
from support.live import (
    CLOSE,
    ECHO,
    PATIENCE_S,
    attribute,
    brightness,
    header,
    is_gone,
    launched,
    plugin_environment,
    readout,
    text,
    waveform,
)
from support.live_gadgets import CRASH, HANG, WARN, WARN_LATE


def gadget(folder, *frames, config=ECHO):
    return launched(ENTRY_MODULE, plugin_environment(folder), text(2, config), header(), *frames)


def test_the_configuration_gives_the_chain_and_close_is_sent_once(tmp_path):
    config = ECHO.replace(b"</gadget>", b'</gadget><property name="echo.gain" value="2"/>')
    with gadget(tmp_path, waveform(), readout(7), CLOSE, config=config) as (process, gadgetron):
        assert gadgetron.socket.makefile("rb").read().endswith(b"\0\0\x60\x41" + CLOSE)  # 14.0
        assert process.wait(PATIENCE_S) == 0


def test_a_crash_is_an_error_not_an_empty_success(tmp_path):
    with gadget(tmp_path, readout(7), readout(CRASH)) as (_, gadgetron):
        image, error = next(gadgetron.replies), next(gadgetron.replies)
        assert brightness([image]) == [7] and error.id == Id.ERROR and "died" in str(error)
        assert gadgetron.finish(CLOSE) == []


def test_every_warning_travels_in_an_image_since_gadgetron_takes_no_text(tmp_path):
    frames = text(2, ECHO), header(noise="never"), readout(WARN), readout(WARN_LATE)
    with launched(ENTRY_MODULE, plugin_environment(tmp_path), *frames) as (_, gadgetron):
        replies = gadgetron.finish(CLOSE)
    assert brightness(replies) == [WARN, WARN_LATE, WARN_LATE] and len(replies) == 3
    comments = [attribute(image, "ImageComments") for image in replies]
    assert "noise scan" in comments[0] and "lines are missing" in comments[0]
    assert ["gave no image" in comment for comment in comments] == [False, False, True]


@pytest.mark.parametrize("last", [b"", CLOSE], ids=["during the scan", "after it"])
def test_the_process_ends_when_gadgetron_goes_away(tmp_path, last):
    with gadget(tmp_path, readout(7), readout(HANG), last) as (process, gadgetron):
        worker = int(attribute(next(gadgetron.replies), "process"))
        gadgetron.socket.close()
        process.wait(PATIENCE_S)
        assert is_gone(worker)
