"""Noise and sensitivity of receive coils."""
