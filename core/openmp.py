"""Letting FINUFFT and PyTorch live in one process on macOS."""

import os
import sys

ON_MACOS = {"KMP_DUPLICATE_LIB_OK": "TRUE", "OMP_NUM_THREADS": "1"}
"""The wheels of both libraries bring LLVM's OpenMP, and the second copy aborts unless it is allowed.

The two can crash once either starts threads (mind-inria/mri-nufft#333, pytorch/pytorch#155201). The chains
need none: they run both libraries on one thread for each core.
"""


def allow_two_runtimes() -> None:
    """This must run before either library is loaded. What the user has set stays."""
    if sys.platform == "darwin":
        for name, value in ON_MACOS.items():
            os.environ.setdefault(name, value)
