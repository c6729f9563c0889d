"""How far attention sinks stand out from the other tokens, layer by layer."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from frontend_torch.capture import capture_streams, token_norms
from frontend_torch.model import Model
from frontend_torch.texts.tokens import Tokens


class Sinks(NamedTuple):
    """`first` and `later` are multiples of `median`, the norm of a token after the first."""

    median: float
    first: float  # the median over texts
    later: float  # the largest
    left_out: int  # later tokens that pooling skips


def measure_sinks(model: Model, tokens: Sequence[Tokens]) -> list[Sinks]:
    """One entry a layer, from the embedding up."""
    found = []
    for stream in capture_streams(model, tokens, range(model.n_layers + 1)).values():
        norms = [token_norms(states) for states in stream.states]
        first, later = torch.stack([n[0] for n in norms]), torch.cat([n[1:] for n in norms])
        median, left_out = later.median(), sum(int((~kept[1:]).sum()) for kept in stream.kept)
        typical, largest = float(first.median() / median), float(later.max() / median)
        found.append(Sinks(float(median), typical, largest, left_out))
    return found
