"""Choosing a circuit from scores, on plain arrays."""
