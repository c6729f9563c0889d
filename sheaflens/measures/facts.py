"""Facts as groups of texts, their split, and the retrieval task on held-out ones."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Int

from core_jax.subspaces.retrieval import Task
from sheaflens.data import Fact

FITTED_SHARE = 0.7
PAPER_EDGES = ((0, 1), (1, 2), (2, 3))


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

    def edges(self) -> Int[np.ndarray, "2 pairs"]:
        """The published pairs: each fact's first four expressions, in a chain."""
        return (np.array(self.starts)[:, None, None] + PAPER_EDGES).reshape(-1, 2).T

    def differences(self, all_edges: bool) -> int:
        """How many independent differences a fit on these facts sees."""
        return len(self.rows) - len(self.facts) if all_edges else len(PAPER_EDGES) * len(self.facts)

    def split(self, tested: int | None = None) -> tuple["FactRows", "FactRows"]:
        """The facts to fit on, and the last `tested` ones: by default 70% and 30%."""
        cut = round(FITTED_SHARE * len(self.facts)) if tested is None else len(self.facts) - tested
        first, rest = (FactRows(self.facts[s], self.starts[s]) for s in (np.s_[:cut], np.s_[cut:]))
        return first, rest

    def task(self, seed: int) -> Task:
        """A random half of each fact's expressions, rounded down, forms its centroid.

        Rows count from this set's first text. Taking the first half would be easier, since
        CounterFact's hardest expressions come first and would never be queries.
        """
        draw, groups = random.Random(f"centroids {seed}"), self.groups
        sizes = [len(fact.expressions) for fact in self.facts]
        member = np.array([place < n // 2 for n in sizes for place in draw.sample(range(n), n)])
        relations = np.unique([fact.relation for fact in self.facts], return_inverse=True)[1]
        members, queries = np.flatnonzero(member), np.flatnonzero(~member)
        return jax.device_put(Task(members, groups[members], queries, groups[queries], relations))  # type: ignore[arg-type]


def completion_texts(facts: Sequence[Fact]) -> tuple[list[str], list[str]]:
    """The paper's target and source of steering: false completions, and true ones."""
    target = [f"{fact.prompt} {fact.counterfactual}" for fact in facts]
    return target, [f"{fact.prompt} {fact.answer}" for fact in facts]
