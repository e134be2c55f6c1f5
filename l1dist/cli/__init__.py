"""The command line: commands, job files, the console and the report."""

from l1dist.cli.commands import main

__all__ = ["main"]
