import sys
from importlib import import_module

import pytest
from hypothesis import settings

from mocostream.chains.device import gpu_fault
from support import cupy_stand_in

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def stand_in_gpu(monkeypatch):
    """Lets `import cupy` find the stand-in."""
    import_module("sigpy")  # It must not take the stand-in for CuPy: its kernels for the host do the work.
    for name, module in cupy_stand_in.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    gpu_fault.cache_clear()
    yield
    gpu_fault.cache_clear()


@pytest.fixture(params=["cpu", "stand-in", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """What to give a chain as its device."""
    if request.param == "stand-in":
        request.getfixturevalue("stand_in_gpu")
    elif request.param == "cuda" and gpu_fault():
        pytest.skip(f"no GPU: {gpu_fault()}")
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture
def xp(device):
    """The array library of each device."""
    return import_module("numpy" if device == "cpu" else "cupy")
