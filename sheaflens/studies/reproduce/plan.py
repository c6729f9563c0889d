"""What a reproduction runs on, and at what size. All of it is checked without the model."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sheaflens.data import Fact, Facts, Pairs
from sheaflens.errors import InputError, check_choice
from sheaflens.settings import Settings
from sheaflens.studies.reproduce.corpora import Corpora, public_corpora, samples
from sheaflens.studies.retrieve import usable
from sheaflens.studies.steer import FEWEST_PROMPTS
from sheaflens.version import VERSION

PARTS = (
    "spectrum",
    "discrimination",
    "influence",
    "layers",
    "retrieval",
    "topology",
    "steering",
    "strengths",
    "repetition",
)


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
    profile_controls: int = 10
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
    controls=10,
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
    """`data` is a folder of corpora. Without one they come from the hub, or, if `quick`, the
    built-in samples stand in. Samples are taken in file order unless `shuffle` is on.
    """

    data: str | os.PathLike[str] | None = None
    quick: bool = False
    prompts: int | None = None
    sweep_prompts: int | None = None
    layer: int | None = None
    shuffle: bool = False
    seed: int = 0

    def settings(self, protocol: str = "default") -> Settings:
        return Settings(self.layer, protocol=protocol, shuffle=self.shuffle, seed=self.seed)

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
        if self.data is not None:
            return public_corpora(Path(self.data).expanduser())
        return samples() if self.quick else public_corpora(None)

    @cached_property
    def retrieved_facts(self) -> list[Fact]:
        """The facts to fit on, and then those to test."""
        settings = self.settings()
        facts = usable(settings.ordered(self.corpora.facts), settings, has_pairs=False)
        return facts[: self.sizes.fitted_facts + self.sizes.tested_facts]

    def check(self) -> None:
        """Read the data, and refuse any that is too small: no sample shrinks unannounced."""
        sizes, corpora = self.sizes, self.corpora
        most = max(sizes.pairs, sizes.fit + sizes.coordinate_texts)
        needs: list[tuple[Pairs | Facts, int, int, str]] = [
            (corpora.pairs, len(corpora.pairs), most, "paraphrases"),
            *((p, len(p), sizes.pairs, "paraphrases") for p in corpora.others.values()),
            (corpora.facts, len(self.retrieved_facts), 2 * sizes.tested_facts, "usable facts"),
            (corpora.facts, len(corpora.facts), sizes.prompts, "prompts (--prompts)"),
        ]
        for data, found, needed, what in needs:
            if found < needed:
                raise InputError(
                    f"{data.source.name} has {found:,} {what}, but this run needs {needed:,}: "
                    "give the whole corpus, or ask for a smaller run."
                )

    def sizes_used(self) -> dict[str, int | None]:
        """The sizes, with each upper limit lowered to what the data holds."""
        sizes, corpora = self.sizes, self.corpora
        fitted = self.settings().ordered(corpora.pairs)[: sizes.fit]
        negatives = min(sizes.negatives, len(corpora.pairs.negatives))
        used = replace(
            sizes,
            negatives=negatives,
            leace_negatives=min(sizes.leace_negatives, negatives),
            fitted_facts=len(self.retrieved_facts) - sizes.tested_facts,
            points=min(sizes.points, len({pair[0] for pair in fitted})),
            completions=0 if corpora.built_in else min(sizes.completions, len(corpora.facts)),
        )
        return asdict(used)

    def identity(self) -> dict[str, Any]:
        """All but the model that decides the figures."""
        return {
            "sheaflens version": VERSION,
            "data": {role: data.source.sha256 for role, data in self.corpora.by_role.items()},
            "seed": self.seed,
            "shuffle": self.shuffle,
            **asdict(self.sizes),
        }


def chosen_parts(only: Sequence[str] | None) -> list[str]:
    for part in only or ():
        check_choice("part", part, PARTS)
    return [part for part in PARTS if not only or part in only]
