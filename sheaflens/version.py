# Cached activations and sweep cells are keyed by this: raise it whenever a figure would change.
VERSION = "0.3.0"
