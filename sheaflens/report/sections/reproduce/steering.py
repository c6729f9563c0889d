"""Tables 3 and 8, Figure 5, and repetition under ablation."""

from collections.abc import Iterable
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, RED, curve
from sheaflens.report.section import Plot, percent
from sheaflens.report.sections.reproduce.columns import (
    PROTOCOLS,
    Columns,
    Exhibit,
    Question,
    Row,
    extreme,
)
from sheaflens.report.sections.steering_table import SCORES
from sheaflens.results.details.steering import Compared

LABELS = {
    "none": "unsteered",
    "random": "random",
    "caa": "full style (CAA)",
    "h0_removed": "H⁰ removed",
    "h1_dims": "H¹ dims",
    "fisher_dims": "H¹ dims, Fisher",
    "variance_dims": "variance dims",
    "h1_dims/cca": "H¹ dims, CCA",
    "h1_dims/contrastive": "H¹ dims, contrastive",
    "ablate_h1": "without H¹",
    "ablate_h0": "without H⁰",
}
METHODS = ("random", "caa", "h0_removed", "h1_dims", "fisher_dims", "variance_dims")
MAPS = ("h1_dims", "h1_dims/cca", "h1_dims/contrastive")
COLORS = {"random": GREY, "h0_removed": BLUE, "h1_dims": RED}


def _rows(step: str, score: str, names: Iterable[str], place: str = "") -> dict[str, Row]:
    style = SCORES[score][1]
    return {n: Row(LABELS[n], f"{step}.{n}.{score}", (place, n), style) for n in names}


def table_3(columns: Columns) -> Exhibit:
    kept = _rows("steering", "facts_kept", ("none", *METHODS), "Table 3")
    least = extreme("least", [f"steering.{name}.text_changed" for name in METHODS])
    others = [
        Row("text changed, least of the methods", least, ("5.3", "text_changed"), percent),
        Row("the length that α multiplies", "steering.scale"),
        Row("McNemar p, H¹ dims against random", "steering.h1_dims.mcnemar_p"),
    ]
    direction = (
        "These facts have no false completions, so the direction runs from the built-in "
        "formal texts to the casual ones."
        if not columns.sizes["completions"]
        else f"The direction runs from {columns.sizes['completions']:,} facts' true completions to "
        "their false ones."
    )
    return Exhibit(
        "Table 3: steering at α = 0.3",
        f"{direction} Each of {columns.sizes['prompts']:,} prompts is continued greedily, and a "
        "fact is kept if the continuation has its true answer. The paper gives no unsteered row, "
        "and does not say how many coordinates its “dims” methods keep; we keep m. Its "
        "mean-of-differences baseline equals CAA on pairs. It counts any changed text as style, so "
        "we add style gained: the movement along the direction, where 1 is the whole of it. "
        "McNemar's test is Holm-corrected over Tables 3 and 8.",
        {
            "facts kept": list(kept.values()),
            "style gained": list(_rows("steering", "style_gained", METHODS).values()),
            "": others,
        },
        [
            Question(
                "Does steering at random lose facts?",
                kept["random"],
                kept["none"],
                "steering.random_loses",
            ),
            Question(
                "Does H¹ steering keep more facts than random?",
                kept["h1_dims"],
                kept["random"],
                "steering.h1_dims",
            ),
        ],
    )


def table_8(columns: Columns) -> Exhibit:
    kept = _rows("steering", "facts_kept", ("random", "caa", *MAPS), "Table 8")
    perplexity = _rows("steering", "perplexity", ("none", "random", *MAPS), "A.6")
    text = "Does contrastive H¹ steering keep more than random?"
    return Exhibit(
        "Table 8: restriction maps",
        "The text of Table 3, with two more maps; the plain H¹ row uses the protocol's. Both are "
        "solved within the top k principal axes, on which the paper is silent. Perplexity (A.6) is "
        "under the unsteered model, and loops score low.",
        {"facts kept": list(kept.values()), "perplexity": list(perplexity.values())},
        [Question(text, kept["h1_dims/contrastive"], kept["random"], "steering.contrastive")],
    )


def repetition(columns: Columns) -> Exhibit:
    rows = _rows("repetition", "repetition", ("none", "ablate_h1", "ablate_h0"), "5.3")
    return Exhibit(
        "5.3: generation under ablation",
        "Repetition is the share of the first sentence's tokens in repeated runs of three. The "
        "paper ran this on Mistral-7B alone, three times on prompts that it does not name. Ours "
        f"are the first {columns.sizes['repetition_prompts']} of Table 3, decoded greedily, once.",
        {"repetition": list(rows.values())},
        [
            Question(
                "Does text repeat itself more without H¹?",
                rows["ablate_h1"],
                rows["none"],
                "repetition.ablate_h1",
            )
        ],
    )


def strengths(columns: Columns) -> Exhibit:
    compared = columns.step("strengths").detail("steering", Compared)
    variants = sorted(compared.variants if compared else (), key=lambda v: v.alpha)
    kept = {
        v.name: Row(
            f"{LABELS[v.method]}, α = {v.alpha:g}",
            f"strengths.{v.name}.facts_kept",
            ("A.7", v.name),
            percent,
        )
        for v in variants
    }

    def draw(canvas: Any) -> None:
        scores = ("facts_kept", "text_changed")
        panels = canvas.subplots(len(scores), len(PROTOCOLS), sharex=True, sharey="row")
        for row, score in zip(panels, scores, strict=True):
            for axes, protocol in zip(row, PROTOCOLS, strict=True):
                for method, color in COLORS.items():
                    line = {0: "none"} | {v.alpha: v.name for v in variants if v.method == method}
                    names = (f"{protocol}.strengths.{name}.{score}" for name in line.values())
                    curve(
                        axes, list(line), [columns.result[n] for n in names], LABELS[method], color
                    )
            row[0].set_ylabel(SCORES[score][0])
        for top, bottom, title in zip(*panels, PROTOCOLS.values(), strict=True):
            top.set_title(title, fontweight="bold")
            bottom.set_xlabel("α")
        panels[-1, -1].legend()

    text = "At α = 0.1, does H⁰-removed keep more than random?"
    return Exhibit(
        "Figure 5, A.7: steering strength",
        f"On the first {columns.sizes['sweep_prompts']:,} prompts of Table 3. The paper's text "
        "gives figures only at α = 0.1, and no sample size.",
        {"facts kept": [*_rows("strengths", "facts_kept", ["none"]).values(), *kept.values()]},
        [Question(text, kept["h0_removed@0.1"], kept["random@0.1"], "strengths.h0_removed")],
        [Plot(draw, "Facts kept and text changed as the strength grows", 4.4, "figure-5")],
    )
