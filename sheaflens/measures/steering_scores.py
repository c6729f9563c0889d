"""Score continuations, compare methods with the random push, and diagnose fragility."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

import core_jax
from frontend_torch import Continuation, Model
from sheaflens.measures.text_scores import contains, repetition
from sheaflens.results.answer import LEVEL
from sheaflens.results.details.steering import Compared, Fragility, Variant
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part

COLLAPSE = 0.5  # of the facts that the unsteered model keeps
FEWEST_KNOWN = 6  # losing fewer, even all of them, is never significant

Rows = Mapping[str, Sequence[Continuation]]
Hits = Mapping[str, Bool[np.ndarray, " prompts"]]


@dataclass(frozen=True)
class TextScores:
    """Each variant's scores on each prompt. "none" is the unsteered model.

    `values` holds the movement along Δ, the repetition and the log-likelihood. `kept` is empty if
    the prompts have no answers.
    """

    kept: Hits
    changed: Hits
    values: Float[np.ndarray, "prompts variants 3"]
    key: PRNGKeyArray

    def part(self) -> Part:
        means = jax.device_get(core_jax.bootstrap_mean(self.values, key=self.key))
        figures: dict[str, Figure] = {}
        for i, name in enumerate(self.changed):
            likelihood = means[i, 2]
            bounds = np.exp(-np.array([likelihood.estimate, likelihood.high, likelihood.low]))
            own = {
                "text_changed": share(self.changed[name]),
                "style_gained": Figure.of(means[i, 0], null=0),
                "repetition": Figure.of(means[i, 1]),
                "perplexity": Figure.of(core_jax.Interval(*bounds)),
            }
            if self.kept:
                known = self.kept[name][self.kept["none"]]
                own = {"facts_kept": share(self.kept[name]), "known_kept": share(known), **own}
            figures |= {f"steering.{name}.{score}": figure for score, figure in own.items()}
        return Part(figures)


@dataclass(frozen=True)
class FactTests:
    """Each directed variant's facts kept, against those of the random push of its strength."""

    variants: tuple[Variant, ...]
    mcnemar_p: Mapping[str, float]
    cohens_h: Mapping[str, float]
    fragility: Fragility | None

    def part(self) -> Part:
        figures = {}
        for name, p in self.mcnemar_p.items():
            figures[f"steering.{name}.mcnemar_p"] = Figure.of(p)
            figures[f"steering.{name}.cohens_h"] = Figure.of(self.cohens_h[name], null=0)
        return Part(figures, details={"steering": Compared(self.variants, self.fragility)})


def share(hits: Bool[np.ndarray, " prompts"]) -> Figure:
    return Figure.of(core_jax.proportion(hits) if len(hits) else None)


def facts_kept(row: Sequence[Continuation], answers: Sequence[str]) -> Bool[np.ndarray, " prompts"]:
    return np.array([contains(c.text, a) for c, a in zip(row, answers, strict=True)], bool)


def score_texts(model: Model, rows: Rows, answers: Sequence[str], key: PRNGKeyArray) -> TextScores:
    """Score continuations that were read along Δ. With no `answers`, facts are not scored."""
    used = list({token for row in rows.values() for c in row for token in c.tokens})
    # Decoding after another token keeps the leading space that some tokenizers drop.
    lead = model.tokenizer.encode("a", add_special_tokens=False)
    decoded = model.tokenizer.batch_decode([[*lead, token] for token in used])
    start = len(model.tokenizer.decode(lead))
    pieces = {token: text[start:] for token, text in zip(used, decoded, strict=True)}
    values = np.array(
        [
            [(c.style, repetition([pieces[t] for t in c.tokens]), c.log_likelihood) for c in row]
            for row in rows.values()
        ],
        np.float32,
    ).swapaxes(0, 1)
    values[..., 0] -= values[:, [list(rows).index("none")], 0]
    changed = {
        name: np.array([c.text != plain.text for c, plain in zip(row, rows["none"], strict=True)])
        for name, row in rows.items()
    }
    kept = {name: facts_kept(row, answers) for name, row in rows.items()} if answers else {}
    return TextScores(kept, changed, values, key)


def compare_facts(kept: Hits, variants: Sequence[Variant]) -> FactTests:
    """McNemar's test, Holm-corrected over every comparison of the run, and Cohen's h."""
    if not kept:
        return FactTests(tuple(variants), {}, {}, None)
    directed = [variant for variant in variants if variant.method != "random"]
    rivals = {
        v.name: "random" + v.name.removeprefix(v.method) * (v.part == "sweep") for v in directed
    }
    corrected = core_jax.holm([core_jax.mcnemar(kept[a], kept[b]) for a, b in rivals.items()])
    p = dict(zip(rivals, corrected.tolist(), strict=True))
    h = {a: float(core_jax.cohens_h(kept[a].mean(), kept[b].mean())) for a, b in rivals.items()}
    main = {variant.name: p[variant.name] for variant in directed if variant.part == "main"}
    return FactTests(tuple(variants), p, h, _fragility(kept, main))


def _fragility(kept: Hits, against_random: Mapping[str, float]) -> Fragility:
    """To collapse the model is to keep under half as many facts, and significantly fewer."""
    baseline = kept["none"]

    def collapses(name: str) -> bool:
        fewer = kept[name].sum() < COLLAPSE * baseline.sum()
        return bool(fewer and core_jax.mcnemar(kept[name], baseline) < LEVEL)

    collapsed = tuple(name for name in ("random", *against_random) if collapses(name))
    spared = tuple(
        name
        for name, p in against_random.items()
        if name not in collapsed and p < LEVEL and kept[name].sum() > kept["random"].sum()
    )
    verdict: Literal["undecided", "robust", "fragile", "collapsed"]
    if baseline.sum() < FEWEST_KNOWN:
        verdict = "undecided"
    elif "random" not in collapsed:
        verdict = "robust"
    else:
        verdict = "fragile" if spared else "collapsed"
    return Fragility(verdict, int(baseline.sum()), collapsed, spared)
