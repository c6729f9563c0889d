"""What needs only activations: Tables 4 and 5, Figures 3 and 4, and A.1, A.2 and A.10."""

from dataclasses import replace
from functools import partial

from sheaflens.report.section import fraction, number, percent
from sheaflens.report.sections import spectrum as spectrum_report
from sheaflens.report.sections.reproduce import plots
from sheaflens.report.sections.reproduce.columns import (
    Columns,
    Exhibit,
    Lookup,
    Question,
    Row,
    Style,
    count,
    extreme,
)
from sheaflens.results.figure import Figure

CORPORA = {"mrpc": "", "paws": "_paws", "qqp": "_qqp"}  # and the ends of their steps' names
SAME_KERNEL = 1e-5  # the sine of an angle


def _range(names: list[str], style: Style, lookup: Lookup) -> str:
    return " to ".join(style(extreme(end, names)(lookup).value) for end in ("least", "peak"))


def table_4(columns: Columns) -> Exhibit:
    settings = columns.step("grid").settings
    layers, levels = settings["layer"], settings["percentiles"]

    def line(layer: int, lookup: Lookup) -> str:
        return " ".join(count(lookup(f"grid.layer{layer}.p{p}.h1").value) for p in levels)

    def persistence(null: str, which: str) -> Row:
        pick = extreme(which, [f"persistence.layer{n}.persistence.{null}" for n in layers])
        cite = ("A.1", which) if null == "isotropic" else None
        return Row(f"÷ {null}, {which} layer", pick, cite)

    noise = [f"grid.isotropic.p{p}.nonzero" for p in levels[:3]]
    grid = [
        *(Row(f"layer {n}", partial(line, n), ("Table 4", f"layer{n}")) for n in layers),
        Row("non-zero cells", "grid.grid.nonzero", ("Table 4", "nonzero"), count),
        Row("the same in noise, on average", lambda get: Figure(get("grid.grid.nonzero").null)),
        Row(
            f"noise with H¹ > 0, p ≤ {levels[2]}%",
            partial(_range, noise, percent),
            ("A.1", "noise"),
        ),
    ]
    ratios = [persistence(n, end) for n in ("isotropic", "matched") for end in ("least", "peak")]
    points = columns.sizes["points"]
    questions = [
        Question("Do holes persist less than in isotropic noise, even at their peak?", ratios[1]),
        Question("Do they persist more than in matched noise?", ratios[3], answer="persistence"),
    ]
    return Exhibit(
        "Table 4, A.1: holes in the activations",
        f"This H¹ is the cohomology group, and each hole adds k = {settings['k']} dimensions. The "
        "paper does not name its sentences, so single cells are not expected to agree. Persistence "
        f"is the summed lifetime of the holes among {points} sentences, at these layers only and "
        "with every cloud at one scale; the paper defines neither it nor the scale. Unequal "
        "variances alone lower it, so we add noise with the activations' own covariance (matched).",
        {f"dim H¹ at p = {', '.join(map(str, levels))}%": grid, "persistence": ratios},
        questions,
    )


def kernel(columns: Columns) -> Exhibit:
    def row(label: str, name: str, style: Style = number) -> Row:
        return Row(label, f"kernel.kernel.{name}", ("A.2", name), style)

    sine, settings = row("sine of the angle between them", "sine"), columns.step("kernel").settings
    rows = [
        row("spectral kernel", "spectral", count),
        row("algebraic kernel", "algebraic", count),
        row("k − N, which any pairs leave", "forced", count),
        sine,
        row("coboundary on the kernel", "residual"),
        row("variance in the kernel", "variance_share", percent),
        row("new pairs' energy in the kernel", "held_out_share", percent),
    ]
    text = "Is the spectral kernel the algebraic one?"
    return Exhibit(
        "A.2: the Laplacian's kernel",
        f"With N = {settings['kernel_pairs']} pairs and k = {settings['kernel_k']}. N pairs give "
        "too few vectors for k axes, so P also sees as many more. We count eigenvalues that are "
        "zero to rounding in float64, where the paper counts those below 1e-6. Our coboundary is "
        "relative, and our variance is of centred vectors. If paraphrases agreed on the kernel, "
        "new pairs would have no energy in it. Kernels count as one if the sine is below "
        f"{SAME_KERNEL:g}.",
        {"": rows},
        [Question(text, sine)],
    )


def table_5(columns: Columns) -> Exhibit:
    def rows(step: str, place: str) -> list[Row]:
        return [
            Row("energy ratio", f"{step}.cv.ratio", (place, "ratio")),
            Row("AUC", f"{step}.cv.auc", (place, "auc"), fraction),
            Row("probe", f"{step}.cv.probe", (place, "probe"), percent),
            Row("AUC, labelled non-paraphrases", f"{step}.labelled.auc", style=fraction),
        ]

    first = {"paper": "MRPC", "own": "your pairs", "built-in": "built-in pairs"}[
        columns.corpora["pairs"]
    ]
    tables = {
        f"{name.upper() if end else first}, 5-fold": rows(
            f"discrimination{end}", "" if columns.built_in else f"Table 5 {name}"
        )
        for name, end in CORPORA.items()
        if columns.has_step(f"discrimination{end}")
        or not (columns.built_in or first == "your pairs")
    }
    ratio = Row("energy ratio", "discrimination.ratio", ("Figure 3", "ratio"))
    auc = Row("AUC", "discrimination.auc", ("Figure 1", "auc"), fraction)
    least = columns.paper.every["5.3"]["least_auc"]
    tables["held-out pairs"] = [ratio, auc]
    drawn = [replace(own[0], label=name) for name, own in tables.items()]
    return Exhibit(
        "Table 5, Figure 3: paraphrases against other pairs",
        "Energy is the squared distance between two texts under the restriction map. The ratio, "
        "AUC and probe set random pairs against paraphrases. The paper does not describe its "
        "probe: ours is one energy threshold, chosen on the other folds. Random pairs differ in "
        "topic, so where a corpus has labelled non-paraphrases we add the AUC against those.",
        tables,
        [
            Question(
                "Are random pairs further apart than paraphrases?", ratio, answer="discrimination"
            ),
            Question(f"Are the two told apart with an AUC above {least}?", auc),
        ],
        [plots.ratios(columns, drawn, "energy of random pairs ÷ paraphrases'", "figure-3")],
    )


def spectrum(columns: Columns) -> Exhibit:
    step, least = columns.step("spectrum"), columns.paper.every["A.10"]["least_gap"]
    tried = [k for k in range(1, step.settings["k"] + 1) if f"spectrum.gap.k{k}" in step.summary]
    by_k, ks = [f"spectrum.gap.k{k}" for k in tried], ", ".join(map(str, tried))
    gap = Row("gap λmax/λmin", "spectrum.gap", ("A.10", "gap"))
    rows = [
        gap,
        Row(f"gap over k = {ks}", partial(_range, by_k, number), ("A.10", "over_k")),
        Row("top eigenvalue's share", "spectrum.top_share", style=percent),
        Row("variance kept by P", "spectrum.variance_kept", ("A.11", "variance_kept"), percent),
        Row("H⁰ shared by two disjoint fits", "stability.h0"),
        Row("H¹ shared by two disjoint fits", "stability.h1"),
        Row("H⁰ shared by chance", lambda lookup: Figure(lookup("stability.h0").null)),
        Row("H⁰ energy, held out ÷ fitted", "stability.held_out_energy"),
    ]
    text = f"Is the spectral gap above the paper's least, {least}?"
    return Exhibit(
        "Figure 4, A.10: the spectrum",
        "The gap compares the two ends of the spectrum, so it does not show a break between H⁰ and "
        "H¹, and one dominant direction can make it large. The paper argues stability from the "
        "gap. We add how much of each subspace two fits on different pairs share, where 1 is all "
        "and the brackets are the range over five splits.",
        {"": rows},
        [
            Question(text, gap),
            Question("Do other pairs give the same H⁰?", rows[4], answer="stability.h0"),
        ],
        [plots.side_by_side(columns, "spectrum", spectrum_report.sections, "figure-4-spectrum")],
    )
