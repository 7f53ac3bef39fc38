"""The command line. It parses and prints, nothing more."""

from tpugen.cli.app import main

__all__ = ["main"]
