"""Gadgets that save or reshape finished images."""
