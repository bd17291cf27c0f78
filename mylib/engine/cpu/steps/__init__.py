"""Each family of algorithms as a sequence of kernel calls."""
