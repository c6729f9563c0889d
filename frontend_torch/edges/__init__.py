"""The model as a graph: every edge from what writes to the stream to what reads it."""
