"""What a run writes beside its weights."""
