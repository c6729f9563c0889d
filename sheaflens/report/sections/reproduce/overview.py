"""What a stranger reads first, and the sample sizes and caveats that close the page."""

import re
from collections.abc import Iterator, Sequence

from sheaflens.report.section import Section, Table, fraction, percent
from sheaflens.report.sections.reproduce.columns import (
    PROTOCOLS,
    RULE,
    Columns,
    Exhibit,
    Question,
    Row,
)
from sheaflens.report.sections.reproduce.influence import COORDINATES, DESCRIBED

SIZES = {
    "layer": "layer",
    "k": "edge dimension k",
    "m": "dimensions of H⁰ and of H¹",
    "fit": "pairs fitted",
    "pairs": "pairs of each corpus, Table 5",
    "negatives": "labelled non-paraphrases",
    "texts": "texts, Table 1",
    "controls": "controls, Tables 1 and 6",
    "coordinate_texts": "texts, Table 1's coordinate test",
    "displacement_texts": "texts, Table 6",
    "profile_texts": "texts, Table 7",
    "profile_controls": "controls, Table 7",
    "fitted_facts": "facts fitted",
    "tested_facts": "facts retrieved",
    "leace_negatives": "non-paraphrases for LEACE",
    "grid_points": "sentences, Table 4",
    "points": "sentences for persistence",
    "draws": "Gaussian clouds for each null",
    "kernel_pairs": "pairs for the kernel",
    "completions": "completions for the direction",
    "prompts": "prompts, Tables 3 and 8",
    "sweep_prompts": "prompts, Figure 5",
    "repetition_prompts": "prompts for repetition",
    "new_tokens": "tokens generated",
}
# These two are lowered to what the facts hold, which is known only once a part has read them.
USED_BY = {"fitted_facts": {"retrieval"}, "completions": {"steering", "strengths", "repetition"}}


def opening(
    columns: Columns, exhibits: Sequence[Exhibit], missing: Sequence[str]
) -> Iterator[Section]:
    own = [role for role, kind in columns.corpora.items() if kind == "own"]
    if own:
        rest = " The rest comes from the built-in, model-written samples." * columns.built_in
        yield Section(
            f"A run on your own {' and '.join(own)}",
            "The published figures are for MRPC and CounterFact. Where your data is another, a "
            f"difference from them neither confirms nor contradicts the paper.{rest}",
        )
    if columns.built_in and not own:
        yield Section(
            "A quick run on model-written samples, not a reproduction",
            "Every measured figure here comes from small samples of the built-in, model-written "
            "pairs, facts and styles. The paper used other data, so these figures neither confirm "
            "nor contradict it. Leave out --quick, or give --data, to use its corpora.",
        )
    elif columns.result.settings["quick"]:
        yield Section(
            "A quick run, on small samples",
            "The samples are far smaller than the paper's, which widens most intervals and moves "
            "some figures, such as the gap. Leave out --quick to use the paper's sizes.",
        )
    paper = columns.paper
    cited = (
        f"“Published” cites the paper's figures for {paper.model}, which were not measured here."
        if paper.model
        else "The paper did not study this model, so there is no published figure."
    )
    finding = (
        f"This page repeats the experiments of {paper.citation}. From pairs of paraphrases it "
        "finds the directions in a model's activations that rephrasing moves least (H⁰, content) "
        f"and most (H¹, phrasing). {cited} “Paper protocol” is this run, reading the model as the "
        "paper does. “Default protocol” chiefly leaves out attention sinks: "
        "tokens, such as the first, whose huge activations can swamp a text's mean."
    )
    if (default := columns.result.settings.get("default_restriction", "pca")) != "pca":
        finding += f" Where a table names no map, it also fits by {default} in place of PCA."
    if missing:
        finding += f" These parts have not been run: {', '.join(missing)}."
    rows = [
        [
            f"{question.text} ({re.split('[,:]', exhibit.title)[0]})",
            _evidence(columns, question, None),
            *(
                ": ".join(
                    filter(None, [columns.outcome(question, p), _evidence(columns, question, p)])
                )
                for p in PROTOCOLS
            ),
        ]
        for exhibit in exhibits
        for question in exhibit.questions
    ]
    table = Table(["question", columns.published, *PROTOCOLS.values()], rows)
    method = f"{RULE} Below, “overlaps” means that our interval meets the published one or value."
    yield Section("Overview", finding, method, tables=[table])


def _evidence(columns: Columns, question: Question, protocol: str | None) -> str:
    """Values alone: their intervals are in the sections."""
    rows, rival = [question.row], question.rival
    if rival and (protocol or columns.cited(rival)):
        rows.append(rival)
    return " vs ".join(columns.text(row, protocol, interval=False) for row in rows)


def figure_1() -> Exhibit:
    place = "Figure 1"
    rows = [
        Row("discrimination ratio", "discrimination.ratio", (place, "ratio")),
        Row("AUC", "discrimination.auc", (place, "auc"), fraction),
        Row("influence, as described", DESCRIBED.under("influence"), (place, "influence")),
        Row("influence, coordinate test", COORDINATES.under("influence"), (place, "influence")),
        Row("facts kept, H¹ dims", "steering.h1_dims.facts_kept", (place, "facts_kept"), percent),
        Row("retrieval in H⁰", "retrieval_cca.h0.easy", (place, "retrieval"), percent),
    ]
    lead = "The paper's summary of a model. The sections below explain each row."
    return Exhibit("Figure 1: summary", "", {"": rows}, lead=lead)


def closing(columns: Columns) -> Iterator[Section]:
    settings, stated = columns.result.settings, columns.paper.sizes
    ours, parts = {**settings, **columns.sizes}, settings["parts"]
    rows = [
        [label, stated.get(n, "not stated"), f"{ours[n]:,}"]
        for n, label in SIZES.items()
        if ours[n] and USED_BY.get(n, set(parts)).intersection(parts)
    ]
    order = f"shuffled with seed {settings['seed']}" if settings["shuffle"] else "in file order"
    yield Section(
        "Sample sizes",
        f"The paper does not say which rows it used. This run takes the first ones, {order}, and "
        "ablates, retrieves and steers only on texts that it did not fit on.",
        "The default protocol also puts one BOS token first, ablates toward the mean rather than "
        "zero, centres vectors before retrieval, fits on every pair within a fact, and scales "
        "steering by the median token norm rather than the mean pooled norm.",
        tables=[Table(["", "paper", "this run"], rows)],
        in_terminal=False,
    )
    yield Section(
        "Where the paper disagrees with itself",
        "These come from reading the paper, not from this run. Each table above cites the figure "
        "that is printed in that table.",
        tables=[Table(["where", "what"], columns.paper.conflicts, prose=True)],
        in_terminal=False,
    )
