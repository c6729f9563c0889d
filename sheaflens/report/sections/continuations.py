"""Steered text, side by side."""

import re
from collections.abc import Iterator

from sheaflens.report.section import Section, Table
from sheaflens.results.result import Result

MOST_SHOWN = 5


def sections(result: Result) -> Iterator[Section]:
    if not (saved := result.details.get("continuations")):
        return
    prompts, texts = saved["prompts"], saved["texts"]
    names = saved.get("shown", list(texts))
    scored = "steering" in result.details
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
        "continuations. Any push changes text, so compare each method with the random row.",
        "none is the unsteered model. caa adds the difference of the two styles' means, h0_removed "
        "takes its content part out, and the dims methods keep a few of its coordinates. "
        + ("result.json holds every continuation." if scored else "sheaflens steer scores them."),
        tables=tables,
        in_terminal=result.study == "steer" and not scored,
    )
