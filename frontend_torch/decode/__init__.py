"""Generate text under edits."""
