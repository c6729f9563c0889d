"""Compare each model with the first, cell by cell, at like depths and on the same pairs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

import core_jax
from core_jax.stats.scrambles import sign_flips
from sheaflens.measures.nulls import rank_test, study_keys
from sheaflens.results.answer import LARGE_SHARE, Answer, NullTest, judge
from sheaflens.results.details.sweep import Difference
from sheaflens.results.figure import Figure
from sheaflens.studies.sweep.answers import stepped_down
from sheaflens.studies.sweep.ledger import Cell

# The figures for which each held-out pair's share is kept, and their names in a sentence.
PAIRED = {"discrimination.ratio": "energy ratio", "discrimination.auc": "AUC"}
NULL = "swaps of the two models, pair by pair"
LEADING = 3  # of many checkpoints, the report opens with so many and the last

Match = list[tuple[Cell, Cell]]  # the baseline's cell and the other model's, for each seed
Arrays = Callable[[Cell], Mapping[str, Any]]


class Tested(NamedTuple):
    difference: Difference
    test: NullTest
    baseline: float

    @property
    def share(self) -> float:
        return abs((self.difference.value or 0) / (self.baseline or 1))


def compare(
    cells: Sequence[Cell], arrays: Arrays, resamples: int
) -> tuple[list[Difference], dict[str, Answer]]:
    """The differences, and for each other model the answer to whether it differs from the first."""
    by_model: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.row.model and cell.part:
            by_model[cell.row.model].append(cell)
    baseline, *others = by_model or [""]
    tested, described = list[Tested](), list[Difference]()
    for model in others:
        for matches in _matched(by_model[baseline], by_model[model]):
            tested += _paired(matches, arrays, resamples)
            described += [row for match in matches for row in _described(match, arrays)]
    tests = stepped_down([one.test for one in tested]) if tested else []
    tested = [
        Tested(replace(one.difference, p=one.test.p, p_holm=test.p), test, one.baseline)
        for one, test in zip(tested, tests, strict=True)
    ]
    answers = {
        f"comparison.{model}": _answer(own, [row for row in described if row.model == model])
        for model in others
        if (own := [one for one in tested if one.difference.model == model])
    }
    answers |= {name: replace(answers[name], minor=True) for name in list(answers)[LEADING:-1]}
    return [*(one.difference for one in tested), *described], answers


def _matched(firsts: Sequence[Cell], seconds: Sequence[Cell]) -> list[list[Match]]:
    """Cells that were asked for alike, at layers that are each other's nearest in relative depth.

    Matches that share their pairs and seeds come together.
    """
    ours, theirs = ({c.row.layer: c.row.depth or 0 for c in cells} for cells in (firsts, seconds))

    def nearest(depths: Mapping[Any, float], depth: float) -> Any:
        return min(depths, key=lambda layer: abs(depths[layer] - depth))

    def place(cell: Cell, layer: Any) -> tuple[Any, ...]:
        return cell.row.data, cell.row.protocol, replace(cell.asked, layer=layer, seed=0)

    twins = {(place(cell, cell.row.layer), cell.row.seed): cell for cell in firsts}
    matches: dict[Any, Match] = defaultdict(list)
    for cell in seconds:
        layer = nearest(ours, cell.row.depth or 0)
        twin = twins.get((place(cell, layer), cell.row.seed))
        if twin and nearest(theirs, ours[layer]) == cell.row.layer:
            matches[place(cell, layer)].append((twin, cell))
    alike: dict[Any, list[Match]] = defaultdict(list)
    for (data, protocol, _), match in matches.items():
        alike[data, protocol, *(cell.row.seed for _, cell in match)].append(match)
    return list(alike.values())


def _paired(matches: Sequence[Match], arrays: Arrays, resamples: int) -> Iterator[Tested]:
    """Differences on the pairs that both models held out. A pair counts once for all its seeds."""

    def on_shared_pairs(first: Cell, second: Cell) -> Float[np.ndarray, "pairs groups_and_figures"]:
        a, b = arrays(first), arrays(second)
        _, i, j = np.intersect1d(a["pairs"], b["pairs"], return_indices=True)
        return np.column_stack([a["groups"][i], *(b[name][j] - a[name][i] for name in PAIRED)])

    stacked = [np.vstack([on_shared_pairs(*cells) for cells in match]) for match in matches]
    groups, differences = stacked[0][:, 0], np.hstack([rows[:, 1:] for rows in stacked])
    if len(set(groups)) < 2:  # a text too long for one model can move every held-out pair
        return
    (draws, key), groups = study_keys(0), groups.astype(int)
    options: Any = {"key": key, "clusters": groups, "n_resamples": resamples}
    found = core_jax.bootstrap_mean(differences.astype(np.float32), **options)
    flipped = np.abs(sign_flips(differences.T, groups, draws))
    ends = np.array([found.estimate, found.low, found.high], float).T.tolist()
    named = ((match, name) for match in matches for name in PAIRED)
    for (match, name), (value, low, high), (seen, *flips) in zip(named, ends, flipped, strict=True):
        baseline = np.mean([first.figure(name).value or 0 for first, _ in match])
        yield Tested(
            _row(match, name, Figure(value, low, high, 0)),
            rank_test(NULL, seen, np.array(flips)),
            float(baseline),
        )


def _described(match: Match, arrays: Arrays) -> Iterator[Difference]:
    """What has no share for each pair is given by its mean over the seeds, and its range."""
    over_seeds = partial(_over_seeds, match)
    first, second = match[0]
    for name in (name for name in second.figures if name not in PAIRED and name[-2:] != ".p"):
        values = [(a.figure(name).value, b.figure(name).value) for a, b in match]
        if not any(None in both for both in values):
            yield over_seeds(name, [b - a for a, b in values], 0)  # type: ignore[operator]
    (width, m), other = arrays(first)["h0"].shape, arrays(second)["h0"].shape
    for name in ("h0", "h1") if (width, m) == other else ():
        bases: Any = np.array(
            [[arrays(cell)[name] for cell in cells] for cells in match], np.float32
        )
        shared = np.asarray(core_jax.overlap(bases[:, 0], bases[:, 1])).clip(max=1)
        yield over_seeds(f"overlap.{name}", shared.tolist(), m / width)


def _over_seeds(match: Match, name: str, values: Sequence[float], null: float) -> Difference:
    low, high = (min(values), max(values)) if len(values) > 1 else (None, None)
    return _row(match, name, Figure(float(np.mean(values)), low, high, null, "range"))


def _row(match: Match, name: str, figure: Figure) -> Difference:
    first, second = (cell.row for cell in match[0])
    shared = ("model", "data", "protocol", "layer", "depth", "restriction", "k", "m")
    place: Any = {"baseline": first.model, "baseline_layer": first.layer, "figure": name}
    numbers = {**vars(figure), "span": None if figure.low is None else figure.span}
    return Difference(**place, **{field: getattr(second, field) for field in shared}, **numbers)


def _answer(tested: Sequence[Tested], described: Sequence[Difference]) -> Answer:
    passed = [one for one in tested if one.test.passed]
    most = max(passed or tested, key=lambda one: one.share)
    row, signs = most.difference, [(one.difference.value or 0) > 0 for one in passed]
    size = (
        f"Of {len(tested):,} paired comparisons at like depths, it is higher in {sum(signs):,} and "
        f"lower in {len(signs) - sum(signs):,}, allowing for their number. The largest difference "
        f"is at its layer {row.layer} ({row.choice}), where the {PAIRED[row.figure]} is "
        f"{most.baseline + (row.value or 0):.3g} against {most.baseline:.3g}."
    )
    overlaps = [[r for r in described if r.figure == f"overlap.{name}"] for name in ("h0", "h1")]
    if all(overlaps):
        h0, h1 = (np.mean([r.value or 0 for r in rows]) for rows in overlaps)
        chance = np.mean([r.null or 0 for r in overlaps[0]])
        size = (
            f"On average the two share {h0:.0%} of H⁰ and {h1:.0%} of H¹, where chance gives "
            f"{chance:.0%}. {size}"
        )
    question = f"Does {row.model} differ from {row.baseline} in how it tells paraphrases apart?"
    return judge(question, [most.test], size=size, large=most.share >= LARGE_SHARE)
