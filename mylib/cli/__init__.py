"""The `mylib` command. It is for the shell, and has nothing to import."""

from mylib.cli.commands import main

__all__ = ["main"]
