"""A run's agent, for use without its training script."""
