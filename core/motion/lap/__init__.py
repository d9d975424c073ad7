"""Local All-Pass registration, in image space and on tapered k-space."""
