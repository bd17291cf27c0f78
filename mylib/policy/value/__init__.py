"""Methods that learn action values. `DQNPolicy` is their common core."""
