"""The front end's public names."""

from frontend_torch import Decoding, Model, Site, load_model

__all__ = ["Decoding", "Model", "Site", "load_model"]
