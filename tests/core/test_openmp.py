import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
sys.platform = sys.argv[1]
import mocostream.core
print(*map(os.getenv, ["KMP_DUPLICATE_LIB_OK", "OMP_NUM_THREADS"]), *{"finufft", "torch"} & {*sys.modules})
"""


@pytest.mark.parametrize(
    ("platform", "given", "expected"),
    [("darwin", {}, "TRUE 1"), ("darwin", {"OMP_NUM_THREADS": "4"}, "TRUE 4"), ("linux", {}, "None None")],
)
def test_two_openmp_libraries_are_allowed_on_macos_before_either_is_loaded(platform, given, expected):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "KMP_"))}
    command = [sys.executable, "-c", PROGRAM, platform]
    assert subprocess.check_output(command, env=environment | given, text=True).strip() == expected
