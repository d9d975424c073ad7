"""Faults of the hardware and of the header are found in the samples here, on the host."""
