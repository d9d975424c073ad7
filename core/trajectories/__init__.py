"""Errors of the gradients, which move samples away from their nominal places in k-space."""
