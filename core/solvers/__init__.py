"""Conjugate gradients, ADMM, FISTA, L-BFGS, the proximal maps of the priors and a Wiener filter."""
