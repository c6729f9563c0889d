"""Fact retrieval in each space, and how the map was chosen."""

from collections.abc import Iterator
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, RED, forest, percent_scale
from sheaflens.report.section import Plot, Section, Table, percent, shown
from sheaflens.results.details.retrieval import Candidate
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

SPACES = {
    "h0": "H⁰",
    "scrambled": "H⁰ of scrambled pairs",
    "full": "full space",
    "h1": "H¹",
    "pca": "top PCA",
    "random": "random subspaces",
    "leace": "LEACE, kept",
    "leace_erased": "LEACE, erased",
    "tfidf": "TF-IDF of the words",
}
LEVELS = {"easy": "easy: among all facts", "hard": "hard: within a relation"}


def sections(result: Result) -> Iterator[Section]:
    settings = result.settings
    spaces = {
        name: label for name, label in SPACES.items() if f"retrieval.{name}.easy" in result.summary
    }

    def figure(name: str, level: str) -> Figure:
        return result.summary.get(f"retrieval.{name}.{level}", Figure(None))

    def draw(canvas: Any) -> None:
        for axes, level in zip(canvas.subplots(1, 2, sharey=True), LEVELS, strict=True):
            rows = [
                (
                    label,
                    figure(name, level),
                    {"h0": BLUE, "h1": RED}.get(name, GREY),
                )
                for name, label in spaces.items()
            ]
            forest(axes, rows, rows[0][1].null)
            axes.set(title=LEVELS[level], xlim=(-0.03, 1.03), xlabel="accuracy (dashed: chance)")
            percent_scale(axes.xaxis)

    def easy(name: str) -> str:
        return percent(result[f"retrieval.{name}.easy"].value)

    rows = [
        [label, *(shown(figure(name, level), percent) for level in LEVELS)]
        for name, label in spaces.items()
    ]
    rows.append(["chance", *(percent(result[f"retrieval.h0.{level}"].null) for level in LEVELS)])
    yield Section(
        "Fact retrieval",
        f"The {settings['m']} dimensions of H⁰ find the right fact for {easy('h0')} of queries, "
        f"against {easy('full')} for the full space and {easy('random')} for random subspaces of "
        f"that size. Word overlap alone reaches {easy('tfidf')}.",
        f"H⁰ was fitted on the {settings['fitted_on']}; the tested facts were held out. Half of "
        "a fact's expressions form its centroid and the rest are queries, matched by cosine. "
        "Intervals resample facts, but for scrambled pairs they are the range over the refits. "
        "Where word overlap solves the task, a high score shows that a "
        "subspace keeps the entities, not that it holds meaning. LEACE was fitted on "
        f"{settings['leace_label']}.",
        [Plot(draw, "Retrieval accuracy in each space", 3.2, "retrieval")],
        [Table(["space", *LEVELS.values()], rows)],
    )
    if trials := result.detail("validation", list[Candidate]):
        yield Section(
            "Choice of map",
            f"The {settings['restriction']} map with k = {settings['k']} did best on validation "
            "facts. The tested facts played no part in the choice.",
            tables=[
                Table(
                    ["map", "k", "easy accuracy"],
                    [[t.restriction, str(t.k), percent(t.easy)] for t in trials],
                )
            ],
        )
