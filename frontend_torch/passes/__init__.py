"""What a pass is made of: hooks, batches, shared prefixes, and the trials of fast routes."""
