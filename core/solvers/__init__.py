"""Conjugate gradients, ADMM, L-BFGS and the proximal maps of the priors."""
