"""Array mathematics on NumPy or CuPy: no I/O, no ISMRMRD, no PyTorch."""

from mocostream.core.openmp import allow_two_runtimes

allow_two_runtimes()
