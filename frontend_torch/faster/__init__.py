"""Faster forms of modules, equal to their own up to rounding."""
