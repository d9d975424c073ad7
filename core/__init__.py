"""Array mathematics on NumPy or CuPy: no I/O, no ISMRMRD, no PyTorch."""
