"""Gadgets that estimate dense displacement fields."""
