"""What a reproduction runs on, and at what size. All of it is checked without the model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sheaflens.data import Fact, Facts, Pairs
from sheaflens.errors import InputError, check_choice
from sheaflens.measures.facts import usable
from sheaflens.results.answer import FEWEST_DRAWS
from sheaflens.settings import FEWEST_HELD_OUT, Settings
from sheaflens.studies.reproduce.corpora import Corpora
from sheaflens.studies.steer import FEWEST_PROMPTS
from sheaflens.version import VERSION

# Each part of the paper, with the data that it reads besides the pairs.
PARTS = {
    "spectrum": (),
    "discrimination": ("paws", "qqp"),
    "influence": ("paws",),
    "layers": (),
    "retrieval": ("facts",),
    "topology": (),
    "steering": ("facts",),
    "strengths": ("facts",),
    "repetition": ("facts",),
}
STEERED = ("steering", "strengths", "repetition")


@dataclass(frozen=True)
class Sizes:
    """The defaults are the paper's, wherever published.toml gives one."""

    fit: int = 200
    pairs: int = 500  # of each corpus, the fitted ones included
    negatives: int = 200  # at most
    leace_negatives: int = 100  # at most
    texts: int = 50
    controls: int = 20
    displacement_texts: int = 100
    coordinate_texts: int = 500
    profile_layers: int | None = None  # None is every layer
    profile_texts: int = 20
    profile_controls: int = FEWEST_DRAWS
    fitted_facts: int = 300  # at most
    tested_facts: int = 200
    grid_points: int = 20
    points: int = 200  # at most
    draws: int = 79
    kernel_pairs: int = 50
    completions: int = 1000  # at most
    prompts: int = 1000
    sweep_prompts: int = 200
    repetition_prompts: int = 40
    new_tokens: int = 50


QUICK = Sizes(
    fit=96,
    pairs=150,
    negatives=30,
    leace_negatives=30,
    texts=10,
    controls=FEWEST_DRAWS,
    displacement_texts=10,
    coordinate_texts=30,
    profile_layers=3,
    profile_texts=10,
    fitted_facts=50,
    tested_facts=30,
    points=50,
    draws=39,
    kernel_pairs=20,
    completions=100,
    prompts=16,
    new_tokens=10,
)


@dataclass(frozen=True)
class Reproduction:
    """What to run the paper's experiments on.

    Args:
        data: a folder of the paper's corpora. Without one they come from the hub or, if `quick`,
            the built-in samples stand in.
        quick: use small samples.
        prompts: how many to steer, and `sweep_prompts` how many at each weaker strength.
        layer: the main layer; by default two thirds of the way up.
        shuffle: draw the samples by `seed`, and not in file order.
        pairs: a file, a data set or what `read_pairs` returns, in place of MRPC.
        facts: likewise, in place of CounterFact.
        restriction: the default protocol's map, in place of ridge.
        effect: where the default protocol reads influence, in place of within the text.

    Example:
        >>> reproduce(model, "runs/mine", Reproduction(pairs="my_pairs.csv"), only=["spectrum"])
    """

    data: str | os.PathLike[str] | None = None
    quick: bool = False
    prompts: int | None = None
    sweep_prompts: int | None = None
    layer: int | None = None
    shuffle: bool = False
    seed: int = 0
    pairs: Pairs | str | os.PathLike[str] | None = None
    facts: Facts | str | os.PathLike[str] | None = None
    restriction: str | None = None
    effect: str | None = None

    def settings(self, protocol: str = "default") -> Settings:
        restriction = self.restriction if protocol == "default" else None
        drawn: Any = {"shuffle": self.shuffle, "seed": self.seed}
        return Settings(self.layer, restriction=restriction, protocol=protocol, **drawn)

    @cached_property
    def sizes(self) -> Sizes:
        sizes = QUICK if self.quick else Sizes()
        prompts = sizes.prompts if self.prompts is None else self.prompts
        swept = self.sweep_prompts
        swept = min(prompts, sizes.sweep_prompts) if swept is None else swept
        if not FEWEST_PROMPTS <= swept <= prompts:
            raise InputError(
                f"Cannot steer {prompts:,} prompts and sweep {swept:,} of them: give at least "
                f"{FEWEST_PROMPTS} of each, and no more --sweep-prompts than --prompts."
            )
        ablated = min(prompts, sizes.repetition_prompts)
        return replace(sizes, prompts=prompts, sweep_prompts=swept, repetition_prompts=ablated)

    @cached_property
    def corpora(self) -> Corpora:
        folder = None if self.data is None else Path(self.data).expanduser()
        return Corpora(folder, self.quick and folder is None, self.pairs, self.facts)

    @cached_property
    def retrieved_facts(self) -> list[Fact]:
        """The facts to fit on, and then those to test."""
        facts = usable(self.settings().ordered(self.corpora.facts))
        return facts[: self.sizes.fitted_facts + self.sizes.tested_facts]

    def roles(self, parts: Sequence[str]) -> list[str]:
        """The data that these parts read."""
        needed = {"pairs", *(role for part in parts for role in PARTS[part])}
        return [role for role in ("pairs", *self.corpora.others, "facts") if role in needed]

    def check(self, parts: Sequence[str]) -> None:
        """Read the parts' data, and refuse any that is too small: no sample shrinks unannounced."""
        self.settings()
        for role, found, needed, what in self._needs(parts):
            if found < needed:
                raise InputError(
                    f"{self.corpora.read(role).source.name} has {found:,} {what}, but this run "
                    f"needs {needed:,}: give the whole corpus, or ask for a smaller run (--quick)."
                )

    def _needs(self, parts: Sequence[str]) -> Iterator[tuple[str, int, int, str]]:
        sizes, corpora = self.sizes, self.corpora
        held_out = {"spectrum", "discrimination", "influence", "layers"}.intersection(parts)
        needed = [sizes.pairs if held_out else sizes.fit + FEWEST_HELD_OUT]
        needed += [sizes.fit + sizes.coordinate_texts] * ("influence" in parts)
        yield "pairs", len(corpora.pairs), max(needed), "paraphrases"
        for role in (role for role in self.roles(parts) if role in corpora.others):
            yield role, len(corpora.read(role)), sizes.pairs, "paraphrases"
        if "retrieval" in parts:
            yield "facts", len(self.retrieved_facts), 2 * sizes.tested_facts, "usable facts"
        if set(STEERED).intersection(parts):
            yield "facts", len(corpora.prompted), sizes.prompts, "prompts (--prompts)"

    def sizes_used(self, parts: Sequence[str]) -> dict[str, int]:
        """The upper limits that these parts meet, lowered to what the data holds."""
        sizes, corpora = self.sizes, self.corpora
        fitted = self.settings().ordered(corpora.pairs)[: sizes.fit]
        negatives = min(sizes.negatives, len(corpora.pairs.negatives))
        used = {
            "negatives": negatives,
            "leace_negatives": min(sizes.leace_negatives, negatives),
            "points": min(sizes.points, len({pair[0] for pair in fitted})),
        }
        if "retrieval" in parts:
            used["fitted_facts"] = len(self.retrieved_facts) - sizes.tested_facts
        if set(STEERED).intersection(parts):
            most = len(corpora.prompted) if corpora.has_false_completions else 0
            used["completions"] = min(sizes.completions, most)
        return used

    def identity(self) -> dict[str, Any]:
        """All but the model and the data's contents that decides the figures."""
        return {
            "sheaflens version": VERSION,
            "corpora": list(self.corpora.others),
            "seed": self.seed,
            "shuffle": self.shuffle,
            "restriction": self.settings().map,
            "effect": self.effect,
            **asdict(self.sizes),
        }


def chosen_parts(only: Sequence[str] | None) -> list[str]:
    for part in only or ():
        check_choice("part", part, PARTS)
    return [part for part in PARTS if not only or part in only]
