"""Facts as groups of texts, their split, and the lookup of held-out ones."""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from core_jax.stats.splits import Clusters, clusters_of, deal
from core_jax.subspaces.retrieval import Lookup
from frontend_torch import Model
from sheaflens.data import Fact, read_facts, without_repeats
from sheaflens.errors import InputError
from sheaflens.measures.assembly import used
from sheaflens.measures.splits import TOO_LONG, left_out_note, too_long
from sheaflens.results.part import Part
from sheaflens.running.fitting import sentences
from sheaflens.settings import Settings

FITTED_SHARE = 0.7
PAPER_EDGES = ((0, 1), (1, 2), (2, 3))
FEWEST_EXPRESSIONS = 4
FEWEST_FACTS = 30
MOST_IN_SAMPLE = 2000


@dataclass(frozen=True)
class FactRows:
    """Some facts, and where each one's expressions lie among all the texts."""

    facts: Sequence[Fact]
    starts: Sequence[int]

    @classmethod
    def of(cls, facts: Sequence[Fact]) -> "FactRows":
        return cls(facts, np.cumsum([0, *(len(f.expressions) for f in facts[:-1])]).tolist())

    @property
    def texts(self) -> list[str]:
        return [text for fact in self.facts for text in fact.expressions]

    @property
    def groups(self) -> Int[np.ndarray, " texts"]:
        return np.repeat(np.arange(len(self.facts)), [len(f.expressions) for f in self.facts])

    @property
    def rows(self) -> Int[np.ndarray, " texts"]:
        spans = zip(self.starts, self.facts, strict=True)
        return np.concatenate([start + np.arange(len(f.expressions)) for start, f in spans])

    @cached_property
    def clusters(self) -> Clusters:
        """Equal for facts that are linked by shared expressions."""
        return clusters_of(sentences(fact.expressions for fact in self.facts))

    def paraphrases(
        self, x: Float[Array, "texts d"], all_edges: bool
    ) -> tuple[tuple[Float[Array, "n d"], ...], Int[np.ndarray, " n"] | None]:
        """What a fit takes: the facts as groups, or else the published pairs."""
        if all_edges:
            return (x[self.rows],), self.groups.astype(np.int32)
        return tuple(x[rows] for rows in self.edges()), None

    def sample(self) -> "FactRows":
        """Enough of the facts to choose a map or to fit LEACE: more would only cost memory."""
        return FactRows(self.facts[:MOST_IN_SAMPLE], self.starts[:MOST_IN_SAMPLE])

    def edges(self) -> Int[np.ndarray, "2 pairs"]:
        """The published pairs: each fact's first four expressions, in a chain."""
        return (np.array(self.starts)[:, None, None] + PAPER_EDGES).reshape(-1, 2).T

    def differences(self, all_edges: bool) -> int:
        """How many independent differences a fit on these facts sees."""
        return len(self.rows) - len(self.facts) if all_edges else len(PAPER_EDGES) * len(self.facts)

    def split(self, tested: int | None = None) -> tuple["FactRows", "FactRows"]:
        """The facts to fit on, and the last `tested` ones: by default 70% and 30%.

        Facts that share an expression stay on one side.
        """
        cut = round(FITTED_SHARE * len(self.facts)) if tested is None else len(self.facts) - tested
        sizes = (cut, len(self.facts) - cut)
        parts = deal(np.arange(len(self.facts)), self.clusters, sizes)
        if any(2 * len(rows) < size for rows, size in zip(parts, sizes, strict=True)):
            raise InputError(
                "So many facts share expressions that they cannot be split into a fitted and a "
                "tested part: give each fact expressions of its own."
            )
        first, rest = (
            FactRows([self.facts[i] for i in rows], [self.starts[i] for i in rows])
            for rows in parts
        )
        return first, rest

    def lookup(self, seed: int) -> Lookup:
        """A random half of each fact's expressions, rounded down, forms its centroid.

        Rows count from this set's first text. Taking the first half would be easier, since
        CounterFact's hardest expressions come first and would never be queries.
        """
        draw, groups = random.Random(f"centroids {seed}"), self.groups
        sizes = [len(fact.expressions) for fact in self.facts]
        member = np.array([place < n // 2 for n in sizes for place in draw.sample(range(n), n)])
        relations = np.unique([fact.relation for fact in self.facts], return_inverse=True)[1]
        members, queries = np.flatnonzero(member), np.flatnonzero(~member)
        return jax.device_put(Lookup(members, groups[members], queries, groups[queries], relations))  # type: ignore[arg-type]


@dataclass(frozen=True)
class FactSplit:
    """`training` and `test` point into `texts`."""

    texts: list[str]
    training: FactRows
    test: FactRows
    account: Part

    def part(self) -> Part:
        return self.account


def split_facts(
    facts: Sequence[Fact] | None,
    settings: Settings,
    model: Model | None = None,
    *,
    has_pairs: bool = False,
) -> FactSplit:
    """Shuffle the usable facts, and split them. None is the built-in sample."""
    facts = read_facts() if facts is None else facts
    if settings.fit is not None and not has_pairs:
        raise InputError("fit (--fit) counts pairs: give pairs (--pairs) too, or leave it out.")
    if settings.held_out is not None and not has_pairs:
        raise InputError("held_out (--held-out) counts pairs: give pairs too, or leave it out.")
    if not all(isinstance(fact, Fact) for fact in facts):
        raise InputError("Give a list of facts, such as read_facts returns.")
    texts = (text for fact in facts for text in fact.expressions)
    kept, notes = _usable(facts, too_long(model, texts, settings) if model else ())
    everything = FactRows.of(settings.ordered(kept))
    training, test = everything.split()
    notes.append(
        f"Of {len(kept):,} facts, {len(training.facts):,} were for training and "
        f"{len(test.facts):,} were tested."
    )
    if len(training.facts) > MOST_IN_SAMPLE:
        notes.append(f"LEACE and any choice of map used {MOST_IN_SAMPLE:,} of the training facts.")
    if alone := sum(n == 1 for n in Counter(fact.relation for fact in test.facts).values()):
        notes.append(
            f"{alone} of the tested facts share their relation with no other. They have no rival, "
            "so the hard task leaves them out."
        )
    account = Part.join(used("facts", facts), Part(notes=notes))
    return FactSplit(everything.texts, training, test, account)


def usable(facts: Sequence[Fact]) -> list[Fact]:
    """Each fact once, if it has enough different expressions; or an error if too few do."""
    return _usable(facts, ())[0]


def _usable(facts: Sequence[Fact], long: Collection[str]) -> tuple[list[Fact], list[str]]:
    distinct, left_out = without_repeats(facts, by=Fact.statement)
    kept, texts_left_out = [], Counter[str]()
    for fact in distinct:
        texts, repeated = without_repeats(fact.expressions)
        readable = tuple(text for text in texts if text not in long)
        texts_left_out += repeated + Counter({TOO_LONG: len(texts) - len(readable)})
        if len(readable) >= FEWEST_EXPRESSIONS:
            kept.append(replace(fact, expressions=readable))
    left_out[f"with fewer than {FEWEST_EXPRESSIONS} expressions"] = len(distinct) - len(kept)
    kept, alike = without_repeats(kept, by=lambda fact: fact.expressions)
    notes = [left_out_note("facts", left_out + alike), left_out_note("expressions", texts_left_out)]
    if len(kept) < FEWEST_FACTS:
        raise InputError(
            f"Retrieval needs {FEWEST_FACTS} facts with {FEWEST_EXPRESSIONS} or more expressions "
            f"each, but got {len(kept)} different ones: add facts or expressions."
        )
    return kept, list(filter(None, notes))


def completion_texts(facts: Sequence[Fact]) -> tuple[list[str], list[str]]:
    """The paper's target and source of steering: false completions, and true ones."""
    target = [f"{fact.prompt} {fact.counterfactual}" for fact in facts]
    return target, [f"{fact.prompt} {fact.answer}" for fact in facts]
