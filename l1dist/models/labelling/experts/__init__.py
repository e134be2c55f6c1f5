"""The experts whose evidence the labelling model blends, one to a file.

To add one, write a file here that sets `EXPERT` to a subclass of `Expert`, and append the file's
name to `NAMES`. Results store the experts' weights in this order, so a new name goes last.
"""

from importlib import import_module

from l1dist.models.labelling.experts.expert import Expert

NAMES = ("graph", "clouds", "kernel")


def kinds() -> list[type[Expert]]:
    """Return the class of every expert."""
    return [import_module(f"{__name__}.{name}").EXPERT for name in NAMES]
