"""Does a subspace matter to the output more than like edits elsewhere do?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

import core_jax
import frontend_torch as ft
from core_jax.subspaces.controls import FAMILIES
from frontend_torch.effects import OwnEffect, effect_metric
from sheaflens.errors import InputError, check_choice
from sheaflens.measures.ablation import Ablator, Effects, Family, Target
from sheaflens.measures.influence_answers import Case, answers_for, worth_refitting
from sheaflens.measures.nulls import study_keys
from sheaflens.objects.decomposition import Decomposition
from sheaflens.protocols import get_protocol
from sheaflens.results.answer import FEWEST_DRAWS, Answer, anywhere
from sheaflens.results.details.influence import REFITS, TARGETS, Ablated
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.activations import Position, position_columns

MOST_CONTROLS = 10_000
FIRST_REFITS = 4


@dataclass(frozen=True)
class Design:
    """How influence is measured. By default the effect is read within the text, or as the paper
    read it, at the text's end."""

    protocol: str = "default"
    effect: ft.Effect | OwnEffect | None = None
    families: Sequence[str] = FAMILIES
    n_controls: int = 20
    position: Position = "all"
    seed: int = 0
    always_refit: bool = False  # for a caller that corrects over many such measures

    def __post_init__(self) -> None:
        if not callable(self.read):
            check_choice("effect", self.read, get_args(ft.Effect))
        for family in self.families or [""]:
            check_choice("control", family, FAMILIES)
        if not (hasattr(self.n_controls, "__index__") and 2 <= self.n_controls <= MOST_CONTROLS):
            raise InputError(f"Give from 2 to {MOST_CONTROLS:,} controls, not {self.n_controls}.")

    @property
    def read(self) -> ft.Effect | OwnEffect:
        within = (
            self.protocol != "paper" and isinstance(self.position, str) and self.position == "all"
        )
        return self.effect or ("within_kl" if within else "kl")


@dataclass(frozen=True)
class Influence:
    """Every text's effect under every edit. A name that stands at several sites is a profile."""

    design: Design
    n_texts: int
    cases: Sequence[Case]
    repeated_texts: int = 0

    def part(self) -> Part:
        figures: dict[str, Figure] = {}
        notes, sites = [], dict[str, Ablated]()
        _, key = study_keys(self.design.seed)
        profile = len({case.name for case in self.cases}) < len(self.cases)
        answers, by_name = {}, dict[str, dict[str, Answer]]()
        for case, (answer, ranks) in zip(self.cases, answers_for(self.cases), strict=True):
            prefix = f"influence.layer{case.site.block}" if profile else "influence"
            name, own = f"{prefix}.{case.name}", case.effects.own
            figures[f"{name}.effect"] = Figure.of(core_jax.bootstrap_mean(own, key=key))
            figures[f"{name}.rounding"] = Figure.of(case.effects.floor)
            shown = [family for family in case.effects.families if family != REFITS]
            for family in shown:
                figures |= _compared(f"{name}.{family}", own, case.effects.families[family], key)
                if case.effects.families[family].effects is None:
                    notes.append(
                        f"{name}.{family} has no ratio: no control held its energy within 1%."
                    )
            figures |= {f"{name}.{family}.p": Figure.of(p) for family, p in ranks.items()}
            sites.setdefault(prefix, Ablated(prefix, case.site.block, {})).controls[case.name] = (
                shown
            )
            answers[name] = replace(answer, minor=profile)
            by_name.setdefault(case.name, {})[str(case.site.block)] = answer
        for name, found in by_name.items() if profile else ():
            question = f"Does {TARGETS.get(name, name)} beat its controls at any layer?"
            answers[f"influence.{name}"] = anywhere(question, found)
        if self.repeated_texts:
            notes.append(f"{self.repeated_texts} repeated texts were counted once.")
        effect = self.design.read
        settings = {
            "texts": self.n_texts,
            "controls": self.design.n_controls,
            "effect": effect if isinstance(effect, str) else "own",
        }
        return Part(figures, answers, {"influence": list(sites.values())}, notes, settings)


def measure_influence(
    model: ft.Model, targets: Sequence[Target], texts: Sequence[str], design: Design
) -> Influence:
    """Ablate each target and its controls on the texts, which are read once for all the sites.

    Refits on scrambled pairs run only for a target that has beaten its controls, since otherwise
    the answer is settled.
    """
    rules, sites = get_protocol(design.protocol), [t.subspace.site_in(model) for t in targets]
    encoded = ft.tokenize(model, texts, add_bos=rules.add_bos)
    chosen = position_columns(encoded, design.position)
    distinct = dict(zip(encoded, chosen or encoded, strict=True))
    check_texts(len(distinct))
    streams = ft.capture_streams(
        model,
        list(distinct),
        list(dict.fromkeys(sites)),
        skip_sinks=rules.skip_sinks and chosen is None,
        columns=chosen and list(distinct.values()),
    )
    # These effects keep the draws of stored results, so that their figures can be repeated.
    steady = design.read not in ("kl", "mean_kl", "l2")
    ablators = {
        site: Ablator(model, stream, effect_metric(design.read, stream, design.seed), steady)
        for site, stream in streams.items()
    }
    key, effects = study_keys(design.seed)[0], dict[int, Effects]()
    for site, ablator in ablators.items():
        here = {i: target for i, target in enumerate(targets) if sites[i] == site}
        found = ablator.against_controls(
            list(here.values()), design.families, design.n_controls, key
        )
        effects.update(zip(here, found, strict=True))
    cases = [
        Case(t.subspace.name, sites[i], effects[i], model.is_exact) for i, t in enumerate(targets)
    ]
    for i in range(len(cases)) if design.always_refit else worth_refitting(cases):
        alone = [case.name for case in cases].count(cases[i].name) == 1 and not design.always_refit
        cases[i] = _refitted(cases[i], targets[i], ablators[sites[i]], may_stop=alone)
    return Influence(design, len(distinct), cases, len(encoded) - len(distinct))


def _refitted(case: Case, target: Target, ablator: Ablator, *, may_stop: bool) -> Case:
    """One refit that does as well as the target rules out p = 0.05, so the rest need not run."""

    def against(refits: Family) -> Case:
        families = {**case.effects.families, REFITS: refits}
        return replace(case, effects=replace(case.effects, families=families))

    if target.refits is None:
        return case
    if (bases := target.refits(FEWEST_DRAWS)) is None:
        return against(Family(None, np.ones(0), np.ones(0)))
    first = ablator.against(target.subspace, bases[:FIRST_REFITS])
    if may_stop and (seen := against(first).scaled(REFITS)) is not None and seen.argmax() > 0:
        return against(replace(first, stopped=True))
    return against(first.extended(ablator.against(target.subspace, bases[FIRST_REFITS:])))


def check_texts(count: int) -> None:
    if count < 2:
        raise InputError(f"An interval needs at least 2 texts that differ, not {count}.")


def sheaf_targets(dec: Decomposition, names: Sequence[str], seed: int) -> list[Target]:
    """H⁰ or H¹, each with its refits on scrambled pairs."""

    def target(name: str) -> Target:
        check_choice("target", name, ("h0", "h1"))

        def refits(count: int) -> jax.Array | None:
            found = dec.scrambled(jax.random.key(seed), count)
            return None if found is None else found[name == "h1"]

        return Target(dec.subspace(name), refits)

    return [target(name) for name in names or [""]]


def _compared(
    name: str, own: Float[np.ndarray, " texts"], family: Family, key: jax.Array
) -> Mapping[str, Figure]:
    figures = {name: Figure(None, null=1)}
    if (others := family.effects) is not None:
        # Cells of one text are not independent, and their mean is less skewed than one effect.
        # So the rank statistics see one control for each text, taken in turn.
        texts = np.arange(len(own))
        in_turn = others[texts, texts % others.shape[1]]
        x, y, paired = map(jnp.asarray, (own, others, in_turn))
        figures = {
            name: Figure.of(core_jax.bootstrap_crossed(x, y, key=key), 1),
            f"{name}.cohens_d": Figure.of(core_jax.cohens_d(x, y), 0),
            f"{name}.cles": Figure.of(core_jax.auc(x, paired), 0.5),
            f"{name}.mann_whitney_p": Figure.of(core_jax.mann_whitney(x, paired)),
        }
    return figures | {
        f"{name}.energy_ratio": Figure.of(family.energy_ratio.mean()),
        f"{name}.overlap": Figure.of(family.overlap.mean()),
    }
