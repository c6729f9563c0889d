"""The six criteria: arrays in; figures, published thresholds and nulls out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from core_jax.lens import angles, edges, fisher, gromov, symmetry, transport
from core_jax.lens.nulls import middle, variety
from core_jax.lens.writes import Writes
from core_jax.stats.intervals import Interval
from sheaflens.results.figure import Figure
from sheaflens.studies.lens.verdict import Criterion, Null, Threshold

Pair = tuple[int, int]

SHOWN_VALUES = 200


@dataclass(frozen=True)
class Sample:
    """One model's writes. Row 0 of `circuits` is the one under test, and the rest are random."""

    writes: Writes
    circuits: Int[np.ndarray, "circuits heads"]

    @property
    def x(self) -> Float[Array, "prompts width"]:
        return self.writes.joined(self.circuits[0])

    @property
    def random(self) -> Int[Array, "circuits heads"]:
        return jnp.asarray(self.circuits[1:])

    def null(
        self,
        figure: str,
        draws: Array | np.ndarray,
        *,
        above: bool = True,
        against: str = "random_circuits",
    ) -> Null:
        return Null(figure, against, draws, above, variety(self.circuits))


def c10(
    sample: Sample, factors: Writes, targets: Float[Array, "prompts targets"], key: PRNGKeyArray
) -> Criterion:
    chosen = sample.circuits[0]
    found = fisher.curvature(sample.x, factors.joined(chosen), targets, key=key)
    r2, anisotropy = fisher.circuit_curvatures(sample.writes, factors, targets, sample.random)
    values, axes = map(np.asarray, found.ellipsoid)
    widths = [site.shape[1] for site in sample.writes.separate(chosen)]
    return Criterion.of(
        [Threshold("r2", "≥", 0.5), Threshold("anisotropy", "≥", 5)],
        [
            sample.null("r2", r2),
            Null("r2", "permuted_labels", found.permuted_r2),
            sample.null("anisotropy", anisotropy),
        ],
        {
            "eigenvalues": values[:SHOWN_VALUES],
            "axis_r2": found.axis_r2,
            "axis_shares": fisher.site_shares(axes, widths),
            "eccentricities": found.eccentricities,
        },
        r2=found.r2,
        anisotropy=found.anisotropy,
        eccentricity=middle(found.eccentricities, np.median(found.eccentricities)),
        literal_ratio=found.literal_ratio,
        rank=np.count_nonzero(values),
        dimension=len(axes),
    )


def m10(
    sample: Sample, joined: Sequence[Pair], unjoined: Sequence[Pair], rank: int, key: PRNGKeyArray
) -> Criterion:
    """`unjoined` holds the pairs of sites that could have been edges, but are not."""
    if not joined:
        return Criterion(skipped="The circuit lists no edges.")
    sites, count = sample.writes.separate(sample.circuits[0]), len(joined)
    a, b = edges.restrict(sites, np.array([*joined, *unjoined]), rank)
    keys, scores = jax.random.split(key, 3), edges.consistency(a, b)
    found = edges.coherence(a[:count], b[:count], key=keys[0])
    # Draws from non-edges alone ignore that their own mean is uncertain, and so reject too often.
    # Draws from all forward pairs allow for that.
    graphs = math.comb(len(scores), count)
    nulls = [
        Null("mean", "shuffled_prompts", found.shuffled_prompts),
        Null(
            "mean", "random_graphs", edges.random_graphs(scores, count, key=keys[1]), variety=graphs
        ),
    ]
    if unjoined:
        draws = edges.random_graphs(scores[count:], count, key=keys[2])
        nulls.append(Null("mean", "non_edges", draws, variety=graphs))
    each = np.stack([found.edges.estimate, found.edges.low, found.edges.high], 1)
    return Criterion.of(
        [Threshold("mean", "≥", 0.8), Threshold("weakest", "≥", 0.5)],
        nulls,
        {"edges": each},
        mean=found.mean,
        weakest=found.weakest,
        deviation=each[:, 0].std(),
    )


def c11(sample: Sample, classes: Sequence[str], rank: int, key: PRNGKeyArray) -> Criterion:
    names, ids = np.unique(classes, return_inverse=True)
    found = angles.separation(sample.x, ids, key=key, rank=rank)
    ratio, found = found.ratio, jax.tree.map(np.degrees, found)
    return Criterion.of(
        [Threshold("angle", "≥", 30), Threshold("ratio", "≥", 3)],
        [
            Null("angle", "permuted_labels", found.permuted),
            Null("angle", "split_halves", found.split_half),
            Null("angle", "uniform_subspaces", found.uniform, gates=False),
        ],
        {
            "pairs": list(combinations(names.tolist(), 2)),
            "angles": found.angles,
            "spreads": dict(zip(names.tolist(), found.spreads, strict=True)),
        },
        angle=found.angle,
        deviation=found.angles.mean(1).std(),
        spread=found.spread,
        ratio=ratio,
    )


def m11(sample: Sample, conditions: Sequence[str], key: PRNGKeyArray) -> Criterion:
    """Conditions, if there are any, are each tested against the first, and do not gate."""
    halves, shuffles = jax.random.split(key)
    found = transport.stability(sample.writes, sample.circuits, key=halves)
    criterion = Criterion.of(
        [Threshold("ratio", "≤", 0.2)],
        [
            sample.null("ratio", found.random_ratios, above=False),
            sample.null("centred", found.random_centred, above=False),
        ],
        {"conditions": (names := sorted(set(conditions)))},
        ratio=found.ratio,
        centred=found.centred,
        within=found.within,
        between=found.between,
    )
    for i, name in enumerate(names[1:], 1):
        masks = (np.array(conditions) == each for each in (names[0], name))
        x = sample.writes.summed(sample.circuits[0])
        distance, draws = transport.condition_test(x, *masks, key=shuffles)
        criterion.figures[f"condition{i}"] = Figure.of(distance)
        criterion.nulls.append(Null(f"condition{i}", "permuted_conditions", draws, gates=False))
    if variety(sample.circuits) == 1:
        criterion.doubt = "Every random circuit is this one, so the ratio has no scale."
    return criterion


def m12(first: Sample, second: Sample, key: PRNGKeyArray) -> Criterion:
    """The figures `distance` and `unit` are upper bounds, with the lower bound as `low`."""
    search, shuffles = jax.random.split(key)
    dx, dy = gromov.metric(first.x), gromov.metric(second.x)
    sizes = float(dx.max()), float(dy.max())
    if not min(sizes) > 0:
        return Criterion(skipped="A circuit writes the same for every prompt.")
    raw = gromov.gromov_hausdorff(dx, dy, key=search)
    unit = gromov.gromov_hausdorff(dx / sizes[0], dy / sizes[1], key=search)
    found = gromov.agreement(dx, dy, key=shuffles)
    here, here_bound = gromov.circuit_agreements(dy, first.writes, first.random)
    there, there_bound = gromov.circuit_agreements(dx, second.writes, second.random)

    def bounded(bounds: gromov.Bounds, scale: float) -> Interval:
        return Interval(bounds.upper / scale, bounds.lower / scale, bounds.upper / scale)

    return Criterion.of(
        [Threshold("ratio", "≤", 0.3)],
        [
            Null("distortion", "shuffled_pairings", found.shuffled, above=False),
            first.null("distortion", here, above=False),
            second.null("distortion", there, above=False, against="compared_circuits"),
        ],
        {"correspondence": raw.correspondence, "unit_correspondence": unit.correspondence},
        ratio=bounded(raw, min(sizes)),
        distance=bounded(raw, 1),
        unit=bounded(unit, 1),
        unit_same_prompts=gromov.same_prompt_bound(dx, dy),
        unit_random=middle(here_bound),
        unit_compared_random=middle(there_bound),
        distortion=found.observed,
        diameter=sizes[0],
        compared_diameter=sizes[1],
    )


def c13(
    maps: Float[Array, "heads tokens tokens"],
    circuits: Int[np.ndarray, "circuits tested"],
    shown: Mapping[str, int],
    key: PRNGKeyArray,
) -> Criterion:
    """`circuits` and `shown` index `maps`. Only the heads in row 0 of `circuits` gate."""
    found = symmetry.equivariance(maps[jnp.asarray(circuits[0])], key=key)
    errors = jax.tree.map(np.asarray, symmetry.permutation_errors(maps))
    others = errors.group[circuits[1:]].mean(1)
    heads = [
        {"name": name, "tested": i in circuits[0], **{k: v[i] for k, v in errors._asdict().items()}}
        for name, i in shown.items()
    ]
    return Criterion.of(
        [Threshold("worst", "<", 0.2)],
        [
            Null("group", "random_matrices", found.random, above=False),
            Null("group", "other_heads", others, above=False, variety=variety(circuits)),
        ],
        {"heads": heads},
        worst=found.worst,
        group=found.group,
    )
