"""Gadgets that estimate rigid motion."""
