"""The command line: flags in, progress and tables out."""

from maskwright.cli.app import main

__all__ = ["main"]
