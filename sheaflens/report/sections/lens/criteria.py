"""One section a criterion: the rest of its figures, its plots and its nulls."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from sheaflens.report.section import Section, Table, number, percent, shown
from sheaflens.report.sections.lens import plots
from sheaflens.report.sections.lens.names import CRITERIA, circuit, decisions, evidence, site_names
from sheaflens.report.sections.lens.verdict import explained
from sheaflens.results.details import lens as stored
from sheaflens.results.result import Result

LISTED_EDGES = 10


def sections(result: Result) -> Iterator[Section]:
    for code, found in decisions(result).items():
        if found.outcome != "skipped":
            section = BUILDERS[code](result)
            yield replace(
                section,
                title=f"{CRITERIA[code].capitalize()}: {section.title}",
                finding=f"{explained(result, code)} {section.finding}",
                plots=[*section.plots, plots.nulls(result, code, found)],
                in_terminal=False,
            )


def _curvature(result: Result) -> Section:
    found = evidence(result, "c10", stored.Curvature)
    names, rows = site_names(result), []
    for i, (r2, shares) in enumerate(zip(found.axis_r2, found.axis_shares, strict=True)):
        largest = sorted(zip([s or 0 for s in shares], names, strict=True), reverse=True)[:4]
        where = ", ".join(f"{name} ({percent(share)})" for share, name in largest)
        rows.append([str(i + 1), number(found.eigenvalues[i]), number(r2), where])
    rank, dimension = (f"{result[f'c10.{name}'].value:,.0f}" for name in ("rank", "dimension"))
    literal = result["c10.literal_ratio"].value
    return Section(
        "is the output most sensitive along the label's directions?",
        f"The Fisher estimate has rank {rank} in {dimension} dimensions, and λ_max/λ_min is "
        f"{'infinite' if literal is None else number(literal)}. One prompt's anisotropy is "
        f"{shown(result['c10.eccentricity'])} (the median and the middle 95%).",
        "The Fisher matrix says how far the next-token distribution moves when the sites' writes "
        "do. R² regresses the label on the writes along its top three axes. Anisotropy is the "
        "curvature along the top axis over the mean of all axes, which is 1 for a sphere. If "
        "random circuits are as anisotropic, that shape comes from the layers, not the circuit.",
        [plots.spectrum(found)],
        [Table(["axis", "eigenvalue", "R² alone", "sites that hold most of it"], rows)],
    )


def _agreement(result: Result) -> Section:
    found = evidence(result, "m10", stored.Agreement)
    names = site_names(result)
    edges = plots.by_score(result, found)
    weak = sum((score.value or 0) < 0.5 for score, _ in edges)
    rows = [
        [f"{names[a]} → {names[b]}", shown(score)]
        for score, (a, b) in edges[: max(weak, LISTED_EDGES)]
    ]
    return Section(
        "do connected sites agree?",
        f"Of {len(edges)} edges, {weak} score below 0.5, and the weakest is {rows[0][0]}. Their "
        f"standard deviation is {number(result['m10.deviation'].value)}.",
        f"Each edge maps both sites to {result.settings['edge_rank']} shared dimensions by ridge "
        "CCA. A score of 1 is full agreement, and 0 is none. An edge scores low if its sites share "
        "fewer linear features than that, as when the sender only steers the receiver's attention. "
        "Two sites can also agree because both copy one token, with no flow between them.",
        [plots.graph(result, found)],
        [Table(["weakest edges", "consistency"], rows)],
    )


def _angles(result: Result) -> Section:
    found = evidence(result, "c11", stored.Angles)
    cut = " The label is a number, so it is cut at its median." * result.details["numeric_label"]
    deviation = f" Pairs of classes differ by {number(result['c11.deviation'].value)}° (SD)."
    return Section(
        "do the classes point different ways?",
        f"A prompt lies {shown(result['c11.spread'])}° from its class's subspace."
        + deviation * (len(found.pairs) > 1)
        + cut,
        f"A class's subspace has rank {result.settings['rank']} and is not centred. Split "
        "halves show the angle that sampling alone gives. Uniform subspaces are nearly orthogonal "
        "in many dimensions, so they are shown but decide nothing.",
        [plots.angles(found)],
        [Table(["class", "spread (°)"], [[k, number(v)] for k, v in found.spreads.items()])],
    )


def _stability(result: Result) -> Section:
    found = evidence(result, "m11", stored.Stability)
    first, *others = found.conditions
    rows = [
        [
            f"{i}: {name}",
            *(shown(result[f"m11.condition{i}{end}"]) for end in ("", ".p_permuted_conditions")),
        ]
        for i, name in enumerate(others, 1)
    ]
    return Section(
        "do the writes hold across samples?",
        f"W₁ is {shown(result['m11.within'])} between two halves of the prompts, and "
        f"{shown(result['m11.between'])} to a random circuit.",
        "W₁ is exact, on the summed writes. Brackets are the middle 95% of 50 resamples, each with "
        "new halves and another random circuit. Two samples of one distribution lie far apart in "
        "many dimensions, which raises the ratio. A constant offset lowers it, and the centred "
        "ratio removes that.",
        tables=[Table(["condition", f"W₁ to {first}", "p"], rows)] if rows else [],
    )


def _across(result: Result) -> Section:
    found = evidence(result, "m12", stored.AcrossModels)
    labels = {
        "distance": "Gromov–Hausdorff, upper bound [lower, upper]",
        "diameter": "diameter in this model",
        "compared_diameter": "diameter in the second model",
        "unit": "at unit diameter, upper bound [lower, upper]",
        "unit_same_prompts": "at unit diameter, pairing each prompt with itself",
        "unit_random": "the same, with a random circuit in this model",
        "unit_compared_random": "the same, with a random circuit in the second",
    }
    pairs = found.correspondence
    sites = ", ".join(site.name for site in circuit(result, "compared_circuit").sites)
    return Section(
        "does a second model arrange the prompts alike?",
        f"The second circuit is {sites} in {result.settings['compare']}. Of the {len(pairs)} pairs "
        f"in the best correspondence, {sum(a == b for a, b in pairs)} join a prompt to itself.",
        "The exact distance is NP-hard, so it is bounded: the threshold is met on the upper bound "
        "and missed on the lower. It depends on each model's scale, and at unit diameter even "
        "unrelated clouds are close. The nulls therefore use the RMS difference between the same "
        "prompts' distances. result.json holds the correspondence.",
        tables=[
            Table(
                ["figure", "value"],
                [[text, shown(result[f"m12.{name}"])] for name, text in labels.items()],
            )
        ],
    )


def _symmetry(result: Result) -> Section:
    found = evidence(result, "c13", stored.Symmetry)
    heads = sorted(found.heads, key=lambda head: [*map(int, head.name.split("."))])
    rows = [
        [head.name, "yes" if head.tested else "no"]
        + [number(value) for value in (head.swap, head.cycle, head.group, head.trace)]
        for head in heads
    ]
    return Section(
        "do the weights treat the listed words alike?",
        f"The group is all permutations of {len(found.words)} words, which the task says play "
        f"the same part: {', '.join(found.words)}.",
        "Each head is a map M from the word that it attends to, to the words' logits. The error is "
        "‖Mρ − ρM‖/‖M‖, for the generators ρ (a swap and a cycle) and as the group's RMS. It "
        "is 0 for a head that copies every word alike, and about 1.41 for a random one. The trace "
        "is 1 for pure copying and −1 for pure suppression. Only tested heads decide the outcome.",
        tables=[Table(["head", "tested", "swap", "cycle", "group RMS", "trace"], rows)],
    )


BUILDERS: dict[str, Callable[[Result], Section]] = {
    "c10": _curvature,
    "m10": _agreement,
    "c11": _angles,
    "m11": _stability,
    "m12": _across,
    "c13": _symmetry,
}
