"""Sheaf fits, their restriction maps, streaming and stability."""
