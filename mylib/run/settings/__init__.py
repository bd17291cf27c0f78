"""Typed settings: declaring them, reading them, and the usual ones of each family."""
