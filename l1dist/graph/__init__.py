"""The pieces of a kNN graph, as plain functions on arrays."""
