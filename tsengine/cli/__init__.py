"""The command line. Commands import what they need as they run, so that `--help` is instant."""

from tsengine.cli.app import main

__all__ = ["main"]
