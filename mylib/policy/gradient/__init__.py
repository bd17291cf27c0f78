"""Policy-gradient methods, which learn from rollouts of their own."""
