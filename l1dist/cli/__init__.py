"""The command line. `entry_point` runs it, and `commands` lists the commands.

Modules that are slow to import are imported inside the commands, so that `--help` is quick.
"""

from l1dist.cli.entry_point import main

__all__ = ["main"]
