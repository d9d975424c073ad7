"""Gadgets that turn shots into images."""
