"""The release. The package's metadata and every model file take it from here."""

__version__ = "0.2.0.dev0"
