"""Methods that learn from recorded data alone."""
