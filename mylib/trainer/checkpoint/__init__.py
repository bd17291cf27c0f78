"""Saving the whole of training, and resuming from it."""
