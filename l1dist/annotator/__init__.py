"""Asking an annotator about rows, and keeping its answers. `jobs/rounds.py` chooses the rows."""
