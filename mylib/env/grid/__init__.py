"""MiniGrid's tasks, and grid worlds that are made from maps."""
