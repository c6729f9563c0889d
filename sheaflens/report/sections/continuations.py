"""Steered text, side by side."""

import re
from collections.abc import Iterator

from sheaflens.report.section import Section, Table
from sheaflens.results.details.steering import Continuations
from sheaflens.results.result import Result

MOST_SHOWN = 5
COMPARED = (
    "caa adds the difference of the two styles' means, h0_removed takes its content part out, and "
    "the dims methods keep a few of its coordinates. "
)
SEARCHED = (
    "chosen is the vector that the search chose, asked has an instruction in the prompt instead, "
    "and push_1 is the first of the random pushes. "
)


def sections(result: Result) -> Iterator[Section]:
    if not (saved := result.detail("continuations", Continuations)):
        return
    prompts, texts = saved.prompts, saved.texts
    names = saved.shown or list(texts)
    searched = "search" in result.details
    scored = searched or "steering" in result.details
    tables = [
        Table(
            ["prompt", prompt],
            [[name, re.sub(r"\n+", " ⏎ ", texts[name][i]).strip()] for name in names],
            prose=True,
        )
        for i, prompt in enumerate(prompts[:MOST_SHOWN] if scored else prompts)
    ]
    source, target = result.settings["style"]
    changed = [
        a != b for name in names[1:] for a, b in zip(texts[name], texts["none"], strict=True)
    ]
    yield Section(
        "Steered continuations",
        f"Steering from {source} toward {target} changed {sum(changed):,} of {len(changed):,} "
        "continuations. Any push changes text, so read them beside the random push.",
        "none is the unsteered model. "
        + (SEARCHED if searched else COMPARED)
        + ("result.json holds every continuation." if scored else "sheaflens steer scores them."),
        tables=tables,
        in_terminal=result.study == "steer" and not scored,
    )
