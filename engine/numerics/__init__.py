"""Arithmetic that kernels are built from. It knows nothing of models or targets."""
