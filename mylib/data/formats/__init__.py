"""Stores on disk: our HDF5 format, and the files of Tianshou, D4RL and Minari."""
