"""Which steps each part of the paper needs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from sheaflens.results.details.steering import Variant
from sheaflens.results.part import Part
from sheaflens.studies.reproduce import steering, steps
from sheaflens.studies.reproduce.plan import Reproduction

# The answers that the report opens with, as far as it has room, under each protocol.
LEADING = (
    "discrimination",
    "stability.h0",
    "influence.h1",
    "retrieval_pca",
    "steering.h1_dims",
    "repetition.ablate_h1",
    "persistence",
    "profile.h1",
    "strengths.h0_removed",
)
CLAIMED = {
    "steering": ("random_loses", "h1_dims", "contrastive"),
    "strengths": ("h0_removed",),
    "repetition": ("ablate_h1",),
}


class Step(NamedTuple):
    """`run` takes what the steps share, and then the Parts of the steps in `needs`."""

    name: str
    run: Callable[..., Part]
    needs: Sequence[str] = ()


def schedule(plan: Reproduction) -> dict[str, list[Step]]:
    """The steps by part, in the order in which they run. Parts may share a step."""
    sizes = plan.sizes

    def both_tests(name: str, measure: Callable[..., Part]) -> list[Step]:
        return [
            Step(name, partial(measure, described=True)),
            Step(f"{name}_coordinates", partial(measure, described=False)),
        ]

    return {
        "spectrum": [Step("spectrum", steps.spectrum), Step("stability", steps.stability)],
        "discrimination": [
            Step("discrimination", steps.discrimination),
            *(
                Step(f"discrimination_{name}", partial(steps.discrimination, corpus=name))
                for name in plan.corpora.others
            ),
        ],
        "influence": [
            Step("influence", steps.influence),
            Step("influence_coordinates", steps.coordinates),
            *both_tests("displacement", steps.displacement),
        ],
        "layers": both_tests("profile", steps.profile),
        "retrieval": [
            Step(
                f"retrieval_{name}{'' if on_facts else '_pairs'}",
                partial(steps.retrieval, restriction=name, on_facts=on_facts),
            )
            for name in ("cca", "pca")
            for on_facts in (True, False)
        ],
        "topology": [
            Step("grid", partial(steps.topology, points=sizes.grid_points)),
            Step("persistence", partial(steps.topology, points=sizes.points)),
            Step("kernel", steps.kernel),
        ],
        **_steering_parts(sizes.prompts, sizes.sweep_prompts, sizes.repetition_prompts),
    }


def _steering_parts(prompts: int, swept: int, ablated: int) -> dict[str, list[Step]]:
    def generated(label: str, names: Sequence[str], count: int) -> Step:
        name = f"generate_{label.replace('/', '_')}"
        return Step(name, partial(steering.generate, names=names, count=count))

    def scored(name: str, rows: list[Step], variants: Sequence[Variant], count: int) -> list[Step]:
        score = partial(steering.score, variants=variants, claims=CLAIMED[name], count=count)
        return [*rows, Step(name, score, [step.name for step in rows])]

    def in_full(variants: Sequence[Variant]) -> list[Step]:
        names = ["none", *(v.name for v in variants if v.part != "sweep")]
        return [generated(name, [name], prompts) for name in names]

    weaker = [
        generated(f"alpha{alpha:g}", [v.name for v in steering.SWEPT if v.alpha == alpha], swept)
        for alpha in steering.ALPHAS
    ]
    ablations = generated("ablations", list(steering.ABLATED), ablated)
    return {
        "steering": scored("steering", in_full(steering.COMPARED), steering.COMPARED, prompts),
        "strengths": scored("strengths", in_full(steering.SWEPT) + weaker, steering.SWEPT, swept),
        "repetition": scored("repetition", [*in_full([]), ablations], [], ablated),
    }
