"""Neighbour search and edge weights, as plain functions on arrays."""
