"""The stored index and its graph: scan, lay out, build, update, search."""
