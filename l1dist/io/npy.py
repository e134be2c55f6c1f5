"""Moved to formats/npy.py."""

from l1dist.io.formats.npy import NpyFeatures

__all__ = ["NpyFeatures"]
