"""All that touches a model: load, capture, edit, replay and generate."""

from frontend_torch.capture import Pooled, Pooling, Stream, capture_pooled, capture_streams
from frontend_torch.edits import Edits
from frontend_torch.generation import Continuation, Decoding, generate
from frontend_torch.loading import load_model
from frontend_torch.model import Model
from frontend_torch.replay import Effect, edit_effects
from frontend_torch.steering import Positions, Site, steer
from frontend_torch.tokens import Tokens, tokenize

__all__ = [
    "Continuation",
    "Decoding",
    "Edits",
    "Effect",
    "Model",
    "Pooled",
    "Pooling",
    "Positions",
    "Site",
    "Stream",
    "Tokens",
    "capture_pooled",
    "capture_streams",
    "edit_effects",
    "generate",
    "load_model",
    "steer",
    "tokenize",
]
