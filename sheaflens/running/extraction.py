"""Read a trait's two sides, and make steering vectors from their difference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Array, Float

import bridge
import frontend_torch as ft
from core_jax.sheaf.directions import DIRECTED, steering_direction
from core_jax.subspaces import directions
from frontend_torch.texts.chats import Text
from sheaflens.data.traits import Trait
from sheaflens.errors import InputError, check_choice, check_kind
from sheaflens.objects.comparison import PLAIN_METHODS, default_alpha
from sheaflens.objects.decomposition import Decomposition
from sheaflens.objects.origin import Origin
from sheaflens.objects.subspace import Subspace
from sheaflens.objects.vectors import (
    SteeringVector,
    Vector,
    shared_protocol,
    subspace_origin,
    summed,
)
from sheaflens.protocols import get_protocol
from sheaflens.running.activations import pooled
from sheaflens.running.exchanges import encode_trait, with_replies
from sheaflens.running.lengths import along_subspace, length_of, read_prompts_at

METHODS = (*DIRECTED, "random")
# A direction this much shorter than the activations is rounding, not a difference of style.
NEGLIGIBLE = 1e-5

Place = ft.Site | int


@dataclass(frozen=True, eq=False)
class Style:
    """Both sides' pooled activations at one site, and the length that α multiplies there."""

    target: Float[Array, "n d"]
    source: Float[Array, "m d"]
    scale: float
    origin: Origin

    @cached_property
    def delta(self) -> Float[Array, " d"]:
        return directions.mean_difference(self.target, self.source)

    def vector(
        self, within: Decomposition | Subspace | None, method: str, alpha: float, seed: int
    ) -> SteeringVector:
        """The part of Δ that a method keeps, or that lies in a subspace."""
        check_choice("method", method, METHODS)
        origin = within.origin if isinstance(within, Decomposition) else self.origin
        if method == "random":
            direction = directions.random_directions(jax.random.key(seed), 1, origin.width)[0]
        elif isinstance(within, Decomposition):
            direction = steering_direction(method, within.core, self.delta)
        else:
            direction = directions.projected(self.delta, within.basis) if within else self.delta
        if method != "random" and np.linalg.norm(direction) <= NEGLIGIBLE * self.scale:
            raise InputError(
                f"The {method} vector is zero at {origin.site.words}: give target and source "
                "texts that differ."
            )
        unit = directions.with_length(direction, 1.0)
        return SteeringVector(unit, alpha, self.scale, method, origin, seed)


def steering_vector(
    model: ft.Model,
    dec: Decomposition | Subspace | None = None,
    *,
    target: Sequence[Text] | str | None = None,
    source: Sequence[Text] | str | None = None,
    layer: Place | Iterable[Place] | None = None,
    questions: Sequence[Text] | None = None,
    method: str | None = None,
    alpha: float | None = None,
    prompts: Sequence[Text] = (),
    pooling: ft.Pooling | None = None,
    protocol: str | None = None,
    seed: int = 0,
) -> Vector:
    """Make a vector that steers from the `source` texts toward the `target` texts.

    Its direction is Δ = mean(target) − mean(source), and its length α × the median token norm.

    Args:
        model: What `load_model` returns.
        dec: A decomposition, for the methods that need one; it sets the layer and the protocol.
            Or a `Subspace`, which keeps the part of Δ that lies in it. A `Subspace` of one
            direction, such as a sparse autoencoder's feature, needs no texts.
        target: Texts or chats that have the trait. A chat is pooled over its last reply, which
            the model writes if it is missing. With `questions`: one system prompt, or a reply to
            each question.
        source: The same, without the trait.
        layer: A layer or any `Site`, or a list of them. By default, two thirds of the way up.
        questions: What both sides are asked.
        method: By default "caa", which is Δ itself, or "h0_removed" if `dec` is a decomposition.
        alpha: The strength at each layer. By default 0.06, shared out among several layers, or
            0.3 under the paper's protocol.
        prompts: Texts to measure the length on, in place of the target and the source.
        pooling: "mean" (the default), or "last" for the last token of the text or reply.
        protocol: "default", or "paper" to read and steer attention sinks too and add no BOS.
        seed: Seeds the "random" method.

    Returns:
        A `SteeringVector` or, for several layers, a `VectorSum`.

    Example:
        >>> v = steering_vector(model, target=cheerful, source=plain, layer=12)
        >>> generate(model, ["Describe the sea."], v, chat=True)
    """
    check_kind("model", model, ft.Model, "what load_model returns, or Model(hf_model, tokenizer)")
    fix = "what decompose returns, a Subspace or nothing, with texts as target= and source="
    check_kind("dec", dec, Decomposition | Subspace | None, fix)
    fitted = isinstance(dec, Decomposition)
    check_choice("method", method := method or ("h0_removed" if fitted else "caa"), METHODS)
    if not fitted and method not in PLAIN_METHODS:
        raise InputError(
            f"{method} needs a decomposition: give what decompose returns, or use caa."
        )
    known = (
        subspace_origin(model, dec) if isinstance(dec, Subspace) else getattr(dec, "origin", None)
    )
    sites = _sites(model, layer, known)
    if isinstance(dec, Subspace) and target is None and source is None:
        return along_subspace(model, dec, alpha, prompts, protocol)

    trait = Trait.between(target, source, questions)
    if method == "mean_of_differences" and not trait.paired:
        raise InputError("mean_of_differences needs as many target as source texts: use caa.")
    protocol = shared_protocol([known] if known else [], protocol)
    pooling = pooling or cast(ft.Pooling, known.pooling if known else "mean")
    chat = bool(getattr(model.tokenizer, "chat_template", None))
    if pooling != "last":
        trait = with_replies(model, trait, protocol, chat)
    styles = read_trait_at(model, trait, sites, protocol, pooling, chat, prompts)
    alpha = default_alpha(protocol) / len(sites) if alpha is None else alpha
    return summed(style.vector(dec, method, alpha, seed) for style in styles.values())


def read_trait_at(
    model: ft.Model,
    trait: Trait,
    sites: Sequence[ft.Site],
    protocol: str,
    pooling: ft.Pooling,
    chat: bool,
    prompts: Sequence[Text] = (),
) -> dict[ft.Site, Style]:
    """Read both sides at every site in one pass. Lengths are measured on `prompts`, if given."""
    rules = get_protocol(protocol)
    target, source = encode_trait(model, trait, rules.add_bos, chat)
    tokens, columns = zip(*target, *source, strict=True)
    found = pooled(model, tokens, sites, pooling, rules.skip_sinks, columns)
    sized = read_prompts_at(model, prompts, sites, rules, pooling) if len(prompts) else found
    styles = {}
    for site in sites:
        one, other = map(bridge.to_jax, found[site].vectors.tensor_split([len(target)]))
        origin = Origin.of(model, site, protocol, pooling, found[site].token_norm)
        styles[site] = Style(one, other, length_of(sized[site], rules), origin)
    return styles


def read_style(
    model: ft.Model,
    origin: Origin,
    target: Sequence[Text],
    source: Sequence[Text],
    prompts: Sequence[Text] = (),
) -> Style:
    """Read two lists of texts where, and as, a decomposition's pairs were read."""
    trait, pooling = Trait.between(target, source), cast(ft.Pooling, origin.pooling)
    found = read_trait_at(model, trait, [origin.site], origin.protocol, pooling, False, prompts)
    return found[origin.site]


def _sites(model: ft.Model, layer: Any, known: Origin | None) -> list[ft.Site]:
    several = np.iterable(layer) and not isinstance(layer, str)
    sites = list(dict.fromkeys(ft.as_site(model, one) for one in (layer if several else [layer])))
    if not sites:
        raise InputError("Give at least one layer.")
    if known is None:
        return sites
    known.check(model, "decomposition or subspace")
    if layer is not None and sites != [known.site]:
        raise InputError(f"That decomposition or subspace is at {known.site.words}: drop layer=.")
    return [known.site]
