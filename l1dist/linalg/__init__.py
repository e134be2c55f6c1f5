"""Sparse linear algebra on shards, in the paper's letters."""
