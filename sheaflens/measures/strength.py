"""Find the strength at which each steering vector moves the output by a given KL."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

import frontend_torch as ft
from sheaflens.errors import InputError
from sheaflens.objects.vectors import SteeringVector
from sheaflens.running.generation import encode_prompts, joined_edits

ALPHA_RANGE = (1e-3, 10.0)
TOLERANCE = 0.02
BISECTIONS = 14


def match_kl(
    model: ft.Model,
    vectors: Sequence[SteeringVector],
    prompts: Sequence[str],
    budget: float,
    decoding: ft.Decoding,
) -> tuple[list[SteeringVector], Float[np.ndarray, "prompts vectors"]]:
    """Bisect on log α for all vectors at once, until the mean next-token KL is within 2%.

    Returns the rescaled vectors and their KL on each prompt. The lower layers run once.
    """
    origin, rules = vectors[0].origin, vectors[0].origin.rules
    tokens = encode_prompts(model, prompts, rules.add_bos, decoding)
    stream = ft.capture_streams(model, tokens, [origin.layer], skip_sinks=rules.skip_sinks)
    low, high = (np.full(len(vectors), bound) for bound in ALPHA_RANGE)
    for _ in range(BISECTIONS):
        alphas = np.sqrt(low * high)
        scaled = [v.with_alpha(float(alpha)) for v, alpha in zip(vectors, alphas, strict=True)]
        edits = joined_edits(model, scaled, origin, len(prompts))
        kl = ft.edit_effects(model, stream[origin.layer], edits).cpu().numpy()
        excess = kl.mean(0) / budget - 1
        if (missed := np.abs(excess) > TOLERANCE).sum() == 0:
            return scaled, kl
        low = np.where(missed & (excess < 0), alphas, low)
        high = np.where(missed & (excess > 0), alphas, high)
    worst = int(np.abs(excess).argmax())
    raise InputError(
        f"No strength gives {vectors[worst].method} a KL of {budget:g}; the nearest is "
        f"{kl[:, worst].mean():.3g}, at alpha = {alphas[worst]:.3g}: choose another budget."
    )
