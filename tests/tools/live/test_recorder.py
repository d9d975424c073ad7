import io
import signal

import pytest

from mocostream.gadgets.io import wire
from mocostream.gadgets.io.wire import Id, Text
from mocostream.tools.live.recorder import Recorder

resource = pytest.importorskip("resource")


def test_a_recording_is_whole_after_every_write_and_after_a_full_disk(tmp_path):
    recorder, kept = Recorder(tmp_path), [Text(Id.TEXT, b"a"), Text(Id.TEXT, b"b")]

    def contents():
        return list(wire.read_messages(io.BytesIO(recorder.path.read_bytes()).read))

    for count, message in enumerate(kept, 1):
        recorder.write(message)
        assert contents() == kept[:count]
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError):
            recorder.write(Text(Id.TEXT, b"c" * 200))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    recorder.close()
    assert contents() == kept and recorder.path.read_bytes().endswith(b"b\0" + wire.CLOSE)
