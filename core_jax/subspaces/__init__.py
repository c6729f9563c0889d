"""Bases, controls, directions and retrieval. Nothing here knows a sheaf."""
