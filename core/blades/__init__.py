"""Corrections that work on one blade at a time, in the blade's own frame."""
