"""The scores of steering variants, by name and as a table."""

from collections.abc import Sequence

from sheaflens.report.section import Table, number, percent, shown
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

SCORES = {
    "trait_gained": ("trait gained", number),
    "trait_gained.p": ("p against random pushes", number),
    "wrong_way": ("moved the wrong way", percent),
    "facts_kept": ("facts kept", percent),
    "known_kept": ("known facts kept", percent),
    "text_changed": ("text changed", percent),
    "style_gained": ("style gained", number),
    "repetition": ("repetition", number),
    "perplexity": ("perplexity", number),
    "mcnemar_p": ("p against random's facts", number),
    "cohens_h": ("Cohen's h", number),
    "alpha": ("α", number),
    "kl": ("KL", number),
}


def figure(result: Result, name: str, score: str) -> Figure:
    return result.summary.get(f"steering.{name}.{score}", Figure(None))


def table(result: Result, names: Sequence[str], scores: Sequence[str]) -> Table:
    """A row for each variant, and a column for each score that any of them has."""
    scores = [s for s in scores if any(f"steering.{n}.{s}" in result.summary for n in names)]
    rows = [[n, *(shown(figure(result, n, s), SCORES[s][1]) for s in scores)] for n in names]
    return Table(["", *(SCORES[score][0] for score in scores)], rows)
