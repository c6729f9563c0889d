"""Energy of paraphrases against other pairs."""

from collections.abc import Iterator
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, ORANGE, log_scale
from sheaflens.report.section import Plot, Section, Table, fraction, number, percent, shown
from sheaflens.results.details.discrimination import Energies, FoldDetails
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

TESTS = {
    "discrimination": "random, held out",
    "discrimination.cv": "random, 5-fold",
    "discrimination.labelled": "labelled, 5-fold",
}


def sections(result: Result) -> Iterator[Section]:
    energies = result.detail("energies", Energies)
    folds = result.detail("cross_validation", FoldDetails)
    if energies is None:
        return

    def draw(canvas: Any) -> None:
        import numpy as np

        axes = canvas.subplots()
        positive = [value for values in energies.values() for value in values if value > 0]
        bins = np.geomspace(min(positive), max(positive), 40)
        for (name, values), color in zip(energies.items(), (BLUE, GREY, ORANGE), strict=False):
            shares = np.full(len(values), 1 / len(values))
            inside = np.clip(values, bins[0], bins[-1])
            axes.hist(inside, bins, weights=shares, color=color, alpha=0.55, label=name)
        axes.set(xlabel="consistency energy", ylabel="share of pairs")
        log_scale(axes, "x")
        axes.legend()

    finding = (
        f"Random pairs have {number(result['discrimination.ratio'].value)} times the energy of "
        f"held-out paraphrases (AUC {fraction(result['discrimination.auc'].value)})."
    )
    if labelled := result.summary.get("discrimination.labelled.auc"):
        finding += (
            f" Against the corpus's own non-paraphrases the AUC is {fraction(labelled.value)}."
        )
    rows = [
        [
            label,
            shown(result[f"{name}.ratio"]),
            shown(result[f"{name}.auc"], fraction),
            shown(result.summary.get(f"{name}.probe", Figure(None)), percent),
        ]
        for name, label in TESTS.items()
        if f"{name}.ratio" in result.summary
    ]
    if words := result.summary.get("discrimination.words.auc"):
        rows.insert(1, ["the same, by word overlap", "–", shown(words, fraction), "–"])
    tested = f" Cross-validation tested {folds.pairs:,} paraphrases." if folds else ""
    yield Section(
        "Paraphrases against other pairs",
        finding,
        "Energy is the squared distance between two texts under the restriction map. An AUC of 0.5 "
        "is chance. Random pairs differ in topic, so they are easy; labelled non-paraphrases share "
        "most of their words. The probe is one energy threshold, chosen on the other folds and "
        f"scored by balanced accuracy.{tested}",
        [Plot(draw, "Histograms of consistency energy", name="energies")],
        [Table(["other pairs", "energy ratio", "AUC", "probe"], rows)],
    )
