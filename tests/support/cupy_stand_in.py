"""A stand-in for CuPy that computes with NumPy but is as strict as CuPy about host and device.

Its arrays refuse to mix with host arrays, and to become host arrays other than through `get`. It shows
that code is written for both libraries. It cannot show that CuPy has a function, or that it is fast.
"""

from collections import Counter
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np
import scipy.sparse

UPLOADS = {"array", "asarray", "from_dlpack"}
SYNCHRONISING = {
    "__bool__",
    "__int__",
    "__float__",
    "__complex__",
    "item",
    "tolist",
    "bincount",
    "csr_matrix",
}
SYNCHRONISING |= {"nonzero", "flatnonzero", "unique", "eigh"}
"""In CuPy, these make the host wait for the device."""
COUNTS = Counter()
"""Each call that computes or uploads counts as one operation, although CuPy may launch a few
kernels for it.
"""
OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]


def inward(value, allow_host=False):
    if isinstance(value, DeviceArray):
        return value.host
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("a host array met a device operation")
    if type(value) in (list, tuple):
        return type(value)(inward(item, allow_host) for item in value)
    return value


def outward(value):
    if scipy.sparse.issparse(value):
        return DeviceArray(value)
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value))
    if isinstance(value, list | tuple):
        items = [outward(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def is_view(result, given):
    """Views and facts about shapes cost a GPU nothing."""
    if isinstance(result, list | tuple):
        return all(is_view(item, given) for item in result)
    arrays = [each for each in given if isinstance(each, np.ndarray)]
    return isinstance(result, np.ndarray) and any(np.may_share_memory(result, each) for each in arrays)


def laid_out(result, function, given, options):
    """CuPy leaves these results in another order than C's, so that `view` fails and `reshape` copies."""
    name = getattr(function, "__name__", "")
    if name in ("fft", "ifft"):
        axis = options.get("axis", given[2] if len(given) > 2 else -1)
        return result.swapaxes(axis, -1).copy().swapaxes(axis, -1)
    if name == "eigh":
        return result[0], result[1].mT.copy().mT
    is_sparse = scipy.sparse.issparse(getattr(function, "__self__", None))
    return np.asfortranarray(result) if name == "solve" or (is_sparse and name == "__matmul__") else result


def on_device(function, allow_host=False):
    name = getattr(function, "__name__", "")

    def call(*args, **kwargs):
        kwargs = {name: inward(value, allow_host) for name, value in kwargs.items()}
        given = inward(args, allow_host)
        result = function(*given, **kwargs)
        in_place = name.startswith("__i") or "out" in kwargs or kwargs.get("overwrite_x")
        stayed = (
            is_view(result, given)
            and not in_place
            and not (allow_host and not isinstance(args[0], DeviceArray))
        )
        COUNTS["synchronisations"] += name in SYNCHRONISING
        COUNTS["operations"] += not stayed and name != "__len__"
        return outward(laid_out(result, function, given, kwargs))

    return call


class DeviceArray:
    """Also wraps sparse matrices."""

    __hash__ = None

    def __init__(self, host):
        object.__setattr__(self, "host", host)

    def get(self):
        COUNTS["synchronisations"] += 1
        return self.host.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array does not silently become a host array; use get")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return on_device(getattr(ufunc, method))(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return on_device(function)(*args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("__") and "dlpack" not in name:
            raise AttributeError(name)
        value = getattr(self.host, name)
        return on_device(value) if callable(value) else outward(value)

    def __setattr__(self, name, value):
        setattr(self.host, name, inward(value))

    def __getitem__(self, index):
        parts = inward(index if isinstance(index, tuple) else (index,), allow_host=True)
        arrays = [part for part in parts if isinstance(part, np.ndarray | list)]
        COUNTS["operations"] += bool(arrays)
        COUNTS["synchronisations"] += any(np.asarray(part).dtype == bool for part in arrays)
        return outward(self.host[inward(index, allow_host=True)])

    def __setitem__(self, index, value):
        COUNTS["operations"] += 1
        self.host[inward(index, allow_host=True)] = inward(value)

    def __iter__(self):
        return map(outward, self.host)


def _forward(name):
    setattr(DeviceArray, name, lambda self, *args: on_device(getattr(self.host, name))(*args))


for _name in [prefix + name for name in OPERATORS for prefix in ("", "r", "i")]:
    _forward(f"__{_name}__")
for _name in [
    "lt",
    "le",
    "eq",
    "ne",
    "gt",
    "ge",
    "neg",
    "abs",
    "invert",
    "len",
    "bool",
    "int",
    "float",
    "complex",
]:
    _forward(f"__{_name}__")


class Mirror(ModuleType):
    """The functions of a NumPy or SciPy module, for device arrays."""

    def __init__(self, name, original):
        super().__init__(name)
        self.__spec__, self.__path__, self._original = ModuleSpec(name, None), [], original

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(import_module(self._original), name)
        if isinstance(value, ModuleType):
            return Mirror(f"{self.__name__}.{name}", value.__name__)
        is_kept = not callable(value) or (isinstance(value, type) and "sparse" not in self._original)
        return value if is_kept else on_device(value, allow_host=name in UPLOADS)


cupy = Mirror("cupy", "numpy")
cupy.ndarray, cupy.asnumpy = DeviceArray, lambda array: np.array(inward(array, allow_host=True))
cupy.indices = on_device(lambda dimensions, dtype=int: np.indices(dimensions, dtype))  # CuPy has no `sparse`.
MODULES = {
    "cupy": cupy,
    "sigpy": Mirror("sigpy", "sigpy.interp"),
    "cupyx": Mirror("cupyx", "scipy"),
    "cupyx.scipy": Mirror("cupyx.scipy", "scipy"),
    **{
        f"cupyx.scipy.{name}": Mirror(name, f"scipy.{name}")
        for name in ("fft", "linalg", "ndimage", "sparse", "special")
    },
}
