"""The version, apart from the package's own file so that any module can import it."""

__version__ = "0.1.0"
