"""Buffers on disk: our HDF5 format, and the files of Tianshou, D4RL and Minari."""

from mylib.data.files.joining import convert
from mylib.data.files.loading import load_buffer
from mylib.data.formats.opening import AssumptionWarning
from mylib.data.formats.writer import HDF5Writer

__all__ = ["AssumptionWarning", "HDF5Writer", "convert", "load_buffer"]
