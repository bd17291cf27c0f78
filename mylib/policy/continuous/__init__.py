"""Actor-critics for continuous actions."""
