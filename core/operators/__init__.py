"""The linear operators of the encoding W F S T, each with its exact adjoint."""
