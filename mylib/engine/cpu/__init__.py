"""Whole updates as compiled code, on torch's own tensors. It needs Numba."""
