"""Load a model, check it, and tell one model from another."""
