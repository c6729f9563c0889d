"""The activations and fits that one protocol's steps share. Each is made when first needed.

A reading holds the same texts whichever steps are left, so a resumed run rounds as an unbroken one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from jaxtyping import Array, Float

from frontend_torch import Decoding, Model, tokenize
from sheaflens.data import Pairs
from sheaflens.measures.facts import FactRows, completion_texts
from sheaflens.measures.nulls import study_keys
from sheaflens.measures.pairs import ModelVectors, PairSplit, Vectors, read_split
from sheaflens.objects.decomposition import Decomposition
from sheaflens.objects.vectors import Style, read_style
from sheaflens.protocols import get_protocol
from sheaflens.running.activations import capture
from sheaflens.running.fitting import sides
from sheaflens.running.generation import encode_prompts
from sheaflens.studies.reproduce.plan import Reproduction


class Readings:
    def __init__(self, model: Model, plan: Reproduction, protocol: str) -> None:
        self.model, self.corpora, self.sizes, self.seed = model, plan.corpora, plan.sizes, plan.seed
        self.settings, self.rules = plan.settings(protocol), get_protocol(protocol)
        self.draws, self.resamples = study_keys(plan.seed)
        self.layer = model.layer(plan.layer)
        self.k, self.m = self.settings.dimensions(self.sizes.fit, model.width)
        self.split = self.split_of(self.corpora.pairs)
        self.facts = FactRows.of(plan.retrieved_facts)
        self.all_facts = self.settings.ordered(self.corpora.facts)
        self.prompts = [fact.prompt or "" for fact in self.all_facts[: self.sizes.prompts]]
        self.decoding = Decoding(self.sizes.new_tokens, seed=plan.seed)
        self._fits: dict[tuple[int, str], Decomposition] = {}

    def check(self) -> None:
        """Refuse any text that the model cannot read, before hours are spent on the others."""
        splits = [self.split, *map(self.split_of, self.corpora.others.values())]
        pairs = [pair for s in splits for pair in (*s.fitted, *s.held_out, *s.held_out_negatives)]
        texts = [*(t for pair in pairs for t in pair), *self.coordinate_texts, *self.facts.texts]
        tokenize(self.model, texts, add_bos=self.rules.add_bos)
        encode_prompts(self.model, self.prompts, self.rules.add_bos, self.decoding)

    def split_of(self, pairs: Pairs) -> PairSplit:
        ordered, fit = self.settings.ordered(pairs), self.sizes.fit
        negatives = self.settings.ordered(pairs.negatives)[: self.sizes.negatives]
        fitted, held_out = ordered[:fit], ordered[fit : self.sizes.pairs]
        return PairSplit([*fitted], [*held_out], [], [*negatives], self.k, self.m)

    @cached_property
    def coordinate_texts(self) -> list[str]:
        """The released code's mixture: two thirds MRPC, and one third PAWS."""
        count, paws = self.sizes.coordinate_texts, self.corpora.others.get("paws", ())
        others = self.settings.ordered(paws)[: round(count / 3)]
        unseen = self.settings.ordered(self.corpora.pairs)[self.sizes.fit :]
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
    def expressions(self) -> Float[Array, "texts d"]:
        return self._read([self.facts.texts])[0]

    @cached_property
    def style(self) -> Style:
        styles, facts = self.corpora.styles, self.all_facts[: self.sizes.completions]
        target, source = (styles.target, styles.source_texts) if styles else completion_texts(facts)
        return read_style(self.model, self.fit().origin, target, source, self.prompts)

    def fit(self, restriction: str = "pca", layer: int | None = None) -> Decomposition:
        layer = self.layer if layer is None else layer
        if (layer, restriction) not in self._fits:
            vectors = self.by_layer[layer]
            if restriction == "contrastive" and self.split.held_out_negatives:
                vectors = replace(vectors, negatives=self.negatives[0] - self.negatives[1])
            self._fits[layer, restriction] = vectors.fit(self.k, self.m, restriction, self.seed)
        return self._fits[layer, restriction]

    def _read(self, lists: Sequence[Sequence[str]]) -> list[Float[Array, "texts d"]]:
        protocol, pooling = self.settings.protocol, self.settings.pooling
        return capture(self.model, lists, [self.layer], protocol, pooling)[self.layer].arrays
