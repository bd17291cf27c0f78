"""Letting a policy play, and storing what happens."""
