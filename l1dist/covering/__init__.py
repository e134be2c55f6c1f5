"""Choosing a few rows that stand for all the others."""
