"""The activations and fits that one protocol's steps share. Each is made when first needed.

A reading holds the same texts whichever steps are left, so a resumed run rounds as an unbroken one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from jaxtyping import Array, Float

from frontend_torch import Decoding, Model, tokenize
from sheaflens.data import Fact, Pairs, read_styles
from sheaflens.measures.facts import FactRows, completion_texts
from sheaflens.measures.pairs import ModelVectors, Vectors, read_split
from sheaflens.measures.splits import PairSplit, split_pairs
from sheaflens.objects.decomposition import Decomposition
from sheaflens.protocols import get_protocol
from sheaflens.running.activations import capture
from sheaflens.running.extraction import Style, read_style
from sheaflens.running.fitting import sentences, sides
from sheaflens.running.generation import encode_prompts
from sheaflens.studies.reproduce.plan import STEERED, Reproduction


class Shared:
    def __init__(self, model: Model, plan: Reproduction, protocol: str) -> None:
        self.model, self.plan, self.corpora, self.sizes = model, plan, plan.corpora, plan.sizes
        self.settings, self.rules, self.seed = (
            plan.settings(protocol),
            get_protocol(protocol),
            plan.seed,
        )
        self.layer = model.layer(plan.layer)
        self.k, self.m = self.settings.dimensions(self.sizes.fit, model.width)
        self.split = self.split_of(self.corpora.pairs)
        self.decoding = Decoding(self.sizes.new_tokens, seed=plan.seed)
        self._fits: dict[tuple[int, str], Decomposition] = {}

    def check(self, parts: Sequence[str]) -> None:
        """Refuse any text that the model cannot read, before hours are spent on the others."""
        sizes, add_bos = self.sizes, self.rules.add_bos
        for name in self.corpora.others if "discrimination" in parts else ():
            self.split_of(self.corpora.read(name))
        if "layers" in parts:
            self.split.test_texts(sizes.profile_texts)
        if "influence" in parts:
            self.split.test_texts(max(sizes.texts, sizes.displacement_texts))
            tokenize(self.model, self.coordinate_texts, add_bos=add_bos)
        if "retrieval" in parts:
            tokenize(self.model, self.facts.texts, add_bos=add_bos)
        if set(STEERED).intersection(parts):
            encode_prompts(self.model, self.prompts, add_bos, self.decoding)

    def split_of(self, pairs: Pairs) -> PairSplit:
        """Parts that test on no pairs may be given too few to hold out the usual number."""
        held_out = min(self.sizes.pairs, len(pairs)) - self.sizes.fit
        split = split_pairs(
            self.model, pairs, replace(self.settings, fit=self.sizes.fit, held_out=held_out)
        )
        negatives = split.held_out_negatives[: self.sizes.negatives]
        return replace(split, fitted_negatives=[], held_out_negatives=negatives)

    @cached_property
    def coordinate_texts(self) -> list[str]:
        """The released code's mixture: two thirds MRPC, and one third PAWS."""
        count = self.sizes.coordinate_texts
        paws = self.corpora.read("paws") if self.corpora.others else ()
        others = self.settings.ordered(paws)[: round(count / 3)]
        fitted = {text for pair in sentences(self.split.fitted) for text in pair}
        ordered = self.settings.ordered(self.corpora.pairs)
        unseen = [
            p for p, key in zip(ordered, sentences(ordered), strict=True) if fitted.isdisjoint(key)
        ]
        return [pair[0] for pair in unseen[: count - len(others)] + others]

    @cached_property
    def by_layer(self) -> dict[int, ModelVectors]:
        """The fitted pairs alone, at every layer."""
        layers = range(self.model.n_layers + 1)
        return read_split(self.model, self.split, layers, self.settings, held_out=False)

    @cached_property
    def negatives(self) -> Vectors:
        if not self.split.held_out_negatives:
            return self.by_layer[self.layer].held_out_negatives
        a, b = self._read(sides(self.split.held_out_negatives))
        return a, b

    @cached_property
    def vectors(self) -> ModelVectors:
        """The whole split, at the main layer."""
        a, b = self._read(sides(self.split.held_out))
        fitted = self.by_layer[self.layer]
        return replace(fitted, held_out=(a, b), held_out_negatives=self.negatives)

    @cached_property
    def facts(self) -> FactRows:
        return FactRows.of(self.plan.retrieved_facts)

    @cached_property
    def expressions(self) -> Float[Array, "texts d"]:
        return self._read([self.facts.texts])[0]

    @cached_property
    def prompted(self) -> list[Fact]:
        return self.settings.ordered(self.corpora.prompted)

    @property
    def prompts(self) -> list[str]:
        return [fact.prompt or "" for fact in self.prompted[: self.sizes.prompts]]

    @cached_property
    def style(self) -> Style:
        target: Sequence[str]
        source: Sequence[str]
        if self.corpora.has_false_completions:
            target, source = completion_texts(self.prompted[: self.sizes.completions])
        else:
            target, source = (styles := read_styles()).target, styles.source_texts
        return read_style(self.model, self.fit().origin, target, source, self.prompts)

    def fit(self, restriction: str | None = None, layer: int | None = None) -> Decomposition:
        """By default, the protocol's map at the main layer."""
        name, layer = restriction or self.settings.map, self.layer if layer is None else layer
        if (layer, name) not in self._fits:
            vectors = self.by_layer[layer]
            if name == "contrastive" and self.split.held_out_negatives and layer == self.layer:
                vectors = replace(vectors, negatives=self.negatives[0] - self.negatives[1])
            self._fits[layer, name] = vectors.fit(self.k, self.m, name, self.seed)
        return self._fits[layer, name]

    def _read(self, lists: Sequence[Sequence[str]]) -> list[Float[Array, "texts d"]]:
        protocol, pooling = self.settings.protocol, self.settings.pooling
        return capture(self.model, lists, [self.layer], protocol, pooling)[self.layer].arrays
