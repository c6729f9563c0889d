# Cached activations and sweep cells are keyed by this: raise it whenever a figure would change.
VERSION = "0.2.0"
