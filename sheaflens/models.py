"""The front end's public names."""

from frontend_torch import Decoding, Model, load_model

__all__ = ["Decoding", "Model", "load_model"]
