"""How a stored run knows its model."""

import hashlib

from frontend_torch import Model
from frontend_torch.loading.digest import digest
from sheaflens.errors import InputError


def model_identity(model: Model) -> dict[str, str]:
    """Hashes of the weights and the tokenizer, by which a stored run knows its model."""
    if (weights := digest(model)) is None:
        raise InputError(
            f"{model.name} has offloaded weights or hooks, so a run that resumes cannot tell when "
            "it changes: remove the hooks, quantise it, or set a device_map that fits."
        )
    tokenizer = model.tokenizer
    rules = getattr(tokenizer, "backend_tokenizer", None)
    vocabulary = rules.to_str() if rules else sorted(tokenizer.get_vocab().items())
    text = f"{tokenizer.bos_token_id} {vocabulary}"
    return {"weights": weights, "tokenizer": hashlib.sha256(text.encode()).hexdigest()}
