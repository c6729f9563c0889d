"""Which steps each part of the paper needs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from sheaflens.objects.comparison import Variant
from sheaflens.studies.reproduce import measures, steering
from sheaflens.studies.reproduce.plan import Reproduction


class Step(NamedTuple):
    """`run` takes a `Findings`, the `Readings`, and the outcomes of the steps in `needs`."""

    name: str
    run: Callable[..., None]
    needs: Sequence[str] = ()


def schedule(plan: Reproduction) -> dict[str, list[Step]]:
    """The steps by part, in the order in which they run. Parts may share a step."""
    sizes = plan.sizes

    def both_tests(name: str, measure: Callable[..., None]) -> list[Step]:
        return [
            Step(name, partial(measure, described=True)),
            Step(f"{name}_coordinates", partial(measure, described=False)),
        ]

    return {
        "spectrum": [Step("spectrum", measures.spectrum), Step("stability", measures.stability)],
        "discrimination": [
            Step("discrimination", measures.discrimination),
            *(
                Step(f"discrimination_{name}", partial(measures.discrimination, corpus=name))
                for name in plan.corpora.others
            ),
        ],
        "influence": [
            Step("influence", measures.influence),
            Step("influence_coordinates", measures.coordinates),
            *both_tests("displacement", measures.displacement),
        ],
        "layers": both_tests("profile", measures.profile),
        "retrieval": [
            Step(
                f"retrieval_{name}{'' if on_facts else '_pairs'}",
                partial(measures.retrieval, restriction=name, on_facts=on_facts),
            )
            for name in ("cca", "pca")
            for on_facts in (True, False)
        ],
        "topology": [
            Step("grid", partial(measures.topology, points=sizes.grid_points)),
            Step("persistence", partial(measures.topology, points=sizes.points)),
            Step("kernel", measures.kernel),
        ],
        **_steering_parts(sizes.prompts, sizes.sweep_prompts, sizes.repetition_prompts),
    }


def _steering_parts(prompts: int, swept: int, ablated: int) -> dict[str, list[Step]]:
    def generated(label: str, names: Sequence[str], count: int) -> Step:
        name = f"generate_{label.replace('/', '_')}"
        return Step(name, partial(steering.generate, names=names, count=count))

    def scored(name: str, rows: list[Step], variants: Sequence[Variant], count: int) -> list[Step]:
        score = partial(steering.score, variants=variants, count=count)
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
