"""Rows in preallocated rings: writing them once, drawing them and reading them back."""
