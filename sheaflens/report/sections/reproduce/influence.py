"""Tables 1, 6 and 7, each by the test that the paper describes and by the one its code ran."""

from typing import NamedTuple

from sheaflens.report.section import percent
from sheaflens.report.sections import influence
from sheaflens.report.sections.reproduce import plots
from sheaflens.report.sections.reproduce.columns import (
    Columns,
    Exhibit,
    Lookup,
    Question,
    Row,
    extreme,
)
from sheaflens.results.figure import Figure


class Test(NamedTuple):
    heading: str
    suffix: str  # of its steps' names
    target: str
    control: str

    def under(self, step: str, layer: int | None = None) -> str:
        """The name of this test's ratio."""
        where = "" if layer is None else f".layer{layer}"
        return f"{step}{self.suffix}{where}.{self.target}.{self.control}"


DESCRIBED = Test("as described", "", "h1", "variance_matched")
COORDINATES = Test("coordinate test", "_coordinates", "coordinates", "next_coordinates")
TESTS = (DESCRIBED, COORDINATES)


def table_1(columns: Columns) -> Exhibit:
    def rows(test: Test) -> list[Row]:
        name = test.under("influence")
        return [
            Row("ratio", name, ("Table 1", "ratio")),
            Row("Cohen's d", f"{name}.cohens_d", ("Table 1", "d")),
            Row("Mann–Whitney p", f"{name}.mann_whitney_p", ("Table 1", "p")),
        ]

    described, coordinates = map(rows, TESTS)
    others = [
        Row("ratio to a push of equal size", "influence.h1.norm_matched"),
        Row("ratio to a random subspace", "influence.h1.random"),
        Row("a random subspace's energy ÷ H¹'s", "influence.h1.random.energy_ratio"),
    ]
    mismatch = Row(
        "target's variance ÷ control's", "influence_coordinates.coordinates.variance_ratio"
    )
    settings = columns.step("influence_coordinates").settings
    effect = columns.step("influence", "default").settings["effect"]
    drawn = [Row(test.heading, test.under("influence"), ("Table 1", "ratio")) for test in TESTS]
    return Exhibit(
        "Table 1, Figure 4: influence on the output",
        "As the paper describes it, the test removes H¹ and compares the next token's KL "
        "divergence with that of removing random subspaces that hold as much variance. It does not "
        "say how those are drawn: ours are tilted toward high-variance directions until they match "
        "within 1%. Our intervals resample both texts and controls, where the paper takes their "
        "product as its sample size. Its released code ran another test, with no sheaf: remove "
        f"the {settings['coordinates']} raw coordinates that differ most between paraphrases, "
        "against the next as many, and take the L2 change of the last logits. Those two sets are "
        "not matched in variance. That code works one layer below the stated one on GPT-2, so we "
        f"use layer {settings['layer'][0]}. The paper's figures are cited beside both tests. "
        f"Under the default protocol the effect is {influence.EFFECTS[effect]}.",
        {DESCRIBED.heading: described + others, COORDINATES.heading: [*coordinates, mismatch]},
        [
            Question("Does H¹ matter more than its controls?", described[0], answer="influence.h1"),
            Question("Does the released code's other test give a ratio above 1?", coordinates[0]),
        ],
        [
            plots.ratios(
                columns, drawn, "effect of the target ÷ its controls'", "figure-4-influence"
            )
        ],
    )


def table_6(columns: Columns) -> Exhibit:
    def rows(test: Test) -> list[Row]:
        name, own = test.under("displacement"), f"displacement{test.suffix}.{test.target}.effect"

        def control(lookup: Lookup) -> Figure:
            ratio = lookup(name).value
            return Figure((lookup(own).value or 0) / ratio if ratio else None)

        def difference(lookup: Lookup) -> Figure:
            other = control(lookup).value
            return Figure(None if other is None else (lookup(own).value or 0) - other)

        return [
            Row("L2 of the target", own, ("Table 6", "target")),
            Row("L2 of the controls", control, ("Table 6", "control")),
            Row("difference", difference, ("Table 6", "difference")),
            Row("ratio", name, ("Table 6", "ratio")),
            Row("Cohen's d", f"{name}.cohens_d", ("Table 6", "d")),
            Row("CLES", f"{name}.cles", ("Table 6", "cles"), percent),
        ]

    ratio = Row("ratio", DESCRIBED.under("displacement"), ("Table 6", "ratio"))
    return Exhibit(
        "Table 6: displacement of the output",
        "The two tests of Table 1, by the L2 change of the last logits. The paper says only "
        "“output vector”, so its scale may be another, and the ratio is the figure to compare. Our "
        "interval is on the ratio too. CLES is the chance that the target's effect on one text "
        "exceeds a control's on another.",
        {test.heading: rows(test) for test in TESTS},
        [
            Question(
                "Does H¹ move the logits more than its controls?", ratio, answer="displacement.h1"
            )
        ],
    )


def table_7(columns: Columns) -> Exhibit:
    layers = columns.step("profile").settings["layer"]

    def ends(test: Test, which: str) -> list[Row]:
        names = {test.under("profile", layer): str(layer) for layer in layers}
        pick = extreme(which, list(names))

        def where(lookup: Lookup) -> str:
            return next((n for name, n in names.items() if lookup(name) is pick(lookup)), "–")

        return [
            Row(f"{which} ratio", pick, ("Table 7", which)),
            Row("at layer", where, ("Table 7", f"{which}_layer")),
        ]

    return Exhibit(
        "Table 7, Figure 2: influence by layer",
        f"The two tests of Table 1, refitted at layers {', '.join(map(str, layers))}. Layer 0 is "
        "the embedding. The paper calls GPT-2's layer 11 the final one, so it may count from the "
        "first block, one below our numbers. The peak of many noisy ratios leans high, and the "
        "least leans low. The upper plots show the test as described, and the lower the coordinate "
        "test.",
        {test.heading: ends(test, "peak") + ends(test, "least") for test in TESTS},
        plots=[
            plots.side_by_side(
                columns, f"profile{test.suffix}", influence.sections, f"figure-2{test.suffix}"
            )
            for test in TESTS
        ],
        questions=[
            Question(
                "Does H¹ matter more than its controls at any layer?",
                ends(DESCRIBED, "peak")[0],
                answer="profile.h1",
            )
        ],
    )
