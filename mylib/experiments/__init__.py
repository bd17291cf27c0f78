"""Running the example scripts by name: once, over seeds and settings, or in a search."""
