"""Encoding operators, priors and the solver that turns samples into an image."""
