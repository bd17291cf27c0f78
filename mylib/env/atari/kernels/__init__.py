"""Loops for Numba to compile. Each does what a NumPy method beside its caller does."""
