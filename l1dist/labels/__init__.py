"""The given labels: their tables, sources and joins, their classes, and votes."""
