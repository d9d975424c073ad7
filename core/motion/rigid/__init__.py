"""Estimation of in-plane rigid motion from PROPELLER blades."""
