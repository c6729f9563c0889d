"""The length that a strength α multiplies, and vectors of that length along a given direction."""

from collections.abc import Sequence

import bridge
import frontend_torch as ft
from core_jax.subspaces import directions
from frontend_torch.texts.chats import Text
from sheaflens.data.prompts import sample_prompts
from sheaflens.errors import InputError
from sheaflens.objects.comparison import default_alpha
from sheaflens.objects.origin import Origin
from sheaflens.objects.subspace import Subspace
from sheaflens.objects.vectors import SteeringVector, shared_protocol, subspace_origin
from sheaflens.protocols import Protocol, get_protocol
from sheaflens.running.activations import pooled


def length_of(read: ft.Pooled, rules: Protocol) -> float:
    """The median norm of a token or, under the paper's protocol, the mean norm of a pooled text."""
    if rules.pooled_length:
        return float(directions.mean_norm(bridge.to_jax(read.vectors)))
    return read.token_norm


def read_prompts_at(
    model: ft.Model,
    prompts: Sequence[Text],
    sites: Sequence[ft.Site],
    rules: Protocol,
    pooling: ft.Pooling,
) -> dict[ft.Site, ft.Pooled]:
    tokens = ft.tokenize(model, prompts, add_bos=rules.add_bos)
    return pooled(model, tokens, sites, pooling, rules.skip_sinks)


def along_subspace(
    model: ft.Model,
    subspace: Subspace,
    alpha: float | None = None,
    prompts: Sequence[Text] = (),
    protocol: str | None = None,
) -> SteeringVector:
    """A vector along one direction, with its length measured on `prompts` or on the sample."""
    if subspace.rank > 1:
        raise InputError(
            f"{subspace.name} has {subspace.rank} directions, so it does not say which way to "
            "steer: give steering_vector target and source texts with it, or use Ablation."
        )
    known = subspace_origin(model, subspace)
    protocol = shared_protocol([known], protocol)
    rules, site = get_protocol(protocol), known.site
    texts = prompts if len(prompts) else [prompt.text for prompt in sample_prompts(chat=False)]
    read = read_prompts_at(model, texts, [site], rules, "mean")[site]
    origin = known if known.model else Origin.of(model, site, protocol, "mean", read.token_norm)
    alpha = default_alpha(protocol) if alpha is None else alpha
    return SteeringVector(subspace.basis[:, 0], alpha, length_of(read, rules), "given", origin)
