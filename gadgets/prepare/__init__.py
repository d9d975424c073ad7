"""Gadgets that turn readouts into clean shots."""
