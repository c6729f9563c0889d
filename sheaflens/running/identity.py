"""How a run that resumes knows its model."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from frontend_torch import Model
from frontend_torch.loading.digest import contents, is_opaque, trial_logits
from frontend_torch.scope import lock_of
from sheaflens.errors import InputError

LOGITS_KEPT = 32
# Another machine, or another number of threads, rounds the same pass differently.
EXACT, ROUNDED = 1e-4, 0.05


def model_identity(model: Model) -> dict[str, Any]:
    """Hashes of the weights and the tokenizer, and some logits. Compare with `same_model`."""
    with lock_of(model.hf):
        if is_opaque(model):
            raise InputError(
                f"{model.name} has offloaded weights, hooks or a replaced forward, so a run that "
                "resumes cannot tell when it changes: remove them, quantise it, or set a "
                "device_map that fits."
            )
        logits, weights = trial_logits(model).float().flatten(), contents(model)
    kept = logits[np.linspace(0, len(logits) - 1, LOGITS_KEPT, dtype=int)].nan_to_num()
    behaviour = {"logits": kept.tolist(), "tolerance": EXACT if model.is_exact else ROUNDED}
    return {"weights": weights, "tokenizer": _tokenizer_hash(model), "behaviour": behaviour}


def same_model(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two identities are equal, but for the rounding of their logits."""
    if {**one, "behaviour": "behaviour" in one} != {**other, "behaviour": "behaviour" in other}:
        return False
    if "behaviour" not in one:
        return True
    a, b = (np.array(identity["behaviour"]["logits"]) for identity in (one, other))
    return bool(np.linalg.norm(a - b) <= one["behaviour"]["tolerance"] * np.linalg.norm(a))


def _tokenizer_hash(model: Model) -> str:
    tokenizer = model.tokenizer
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        # It keeps the padding and truncation of whoever called it last, which we never use.
        rules = json.loads(backend.to_str()) | {"padding": None, "truncation": None}
    else:
        rules = sorted(tokenizer.get_vocab().items())
    text = json.dumps([tokenizer.bos_token_id, tokenizer.chat_template, rules])
    return hashlib.sha256(text.encode()).hexdigest()
