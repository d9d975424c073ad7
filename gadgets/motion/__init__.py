"""Gadgets that estimate motion."""
