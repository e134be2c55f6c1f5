"""Judging a run: whether its labels make sense, and what may be promised of its answers."""
