"""The front end's public names."""

from frontend_torch import Decoding, Metric, Model, Site, load_model
from frontend_torch.classifier import Classifier

__all__ = ["Classifier", "Decoding", "Metric", "Model", "Site", "load_model"]
