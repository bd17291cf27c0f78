"""The pieces that algorithms are built from. None of them knows of a policy."""
