"""Whole updates of small networks as compiled code, on torch's own tensors. It needs Numba."""
