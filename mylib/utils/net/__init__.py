"""Tianshou's import path for `mylib.net`."""
