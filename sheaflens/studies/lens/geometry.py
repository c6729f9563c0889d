"""Record a circuit once, and apply the six criteria to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

import bridge
from core_jax.lens.nulls import random_heads
from core_jax.lens.symmetry import token_maps
from frontend_torch.lens.weights import NoTokenPaths, token_paths
from frontend_torch.passes.anatomy import head_shape
from frontend_torch.texts.spans import continuation
from sheaflens.circuits import Task
from sheaflens.circuits.task import FEWEST_SYMMETRY
from sheaflens.measures.lens import criteria
from sheaflens.measures.lens.standing import NAME, Standing, standing, unanswered
from sheaflens.measures.lens.verdict import Criteria, Criterion
from sheaflens.results.details.lens import CODES
from sheaflens.results.part import Part
from sheaflens.studies.lens.binding import Placed

MOST_MEMBERS = 100
# The source's sample sizes. Stability compares two samples of 200.
ENOUGH_PROMPTS = dict.fromkeys(CODES, 200) | {"stability": 400, "symmetry": 0}


@dataclass(frozen=True)
class Sizes:
    n_random: int
    passes: int
    rank: int
    edge_rank: int
    seed: int


@dataclass(frozen=True)
class Geometry:
    """`standing` is None for a circuit that was too large to measure."""

    criteria: Criteria
    standing: Standing | None
    notes: Sequence[str] = ()

    def part(self) -> Part:
        answer = unanswered(self.criteria.each["curvature"].skipped)
        own = self.standing.part() if self.standing else Part(answers={NAME: answer})
        return Part.join(self.criteria.part(), own, Part(notes=self.notes))


def geometry(
    first: Placed, second: Placed | None, task: Task, sizes: Sizes, keys: Mapping[str, PRNGKeyArray]
) -> Geometry:
    count = max(len(each.circuit.members) for each in (first, second) if each)
    if count > MOST_MEMBERS:
        why = f"The geometry takes at most {MOST_MEMBERS} members, and this circuit has {count}."
        return Geometry(Criteria(dict.fromkeys(CODES, Criterion(skipped=why))), None)
    # Symmetry needs only weights, so weights that cannot be read are refused before the prompts.
    symmetry, notes = _symmetry(first, task, sizes.n_random, keys["symmetry"])
    writes, factors = first.record(sizes.passes, sizes.seed)
    sample = criteria.Sample(writes, first.circuits(keys["circuits"], sizes.n_random))

    edges, pairs = first.circuit.edges, permutations(range(len(first.circuit.members)), 2)
    unjoined = [pair for pair in pairs if pair not in edges and first.reaches(*pair)]
    found = dict.fromkeys(("curvature", "angles"), Criterion(skipped="The task has no labels."))
    if task.prompts[0].label:
        found["curvature"] = criteria.curvature(sample, factors, targets(task), keys["curvature"])
        found["angles"] = criteria.class_angles(sample, task.classes, sizes.rank, keys["angles"])
    conditions = [prompt.condition for prompt in task.prompts]
    found |= {
        "agreement": criteria.agreement(
            sample, edges, unjoined, sizes.edge_rank, keys["agreement"]
        ),
        "stability": criteria.stability(sample, conditions, keys["stability"]),
        "across_models": Criterion(skipped="No second model was given (--compare)."),
        "symmetry": symmetry,
    }
    if second is not None:
        other = criteria.Sample(second.record()[0], second.circuits(keys["others"], sizes.n_random))
        found["across_models"] = criteria.across_models(sample, other, keys["across_models"])

    stands = standing(sample, factors, found["curvature"], keys["task"], first.model.is_exact)
    for name, enough in ENOUGH_PROMPTS.items():
        if (n := first.n_distinct) < enough:
            doubt = f"It needs {enough} distinct prompts, and had {n}."
            found[name] = replace(found[name], doubt=doubt)
    return Geometry(Criteria(found), stands, [*notes, _overlap(first, sample)])


def targets(task: Task) -> Float[Array, "prompts targets"]:
    if task.numbers is not None:
        return jnp.asarray(task.numbers)[:, None]
    names, ids = np.unique(task.classes, return_inverse=True)
    return jax.nn.one_hot(ids, len(names))


def _overlap(placed: Placed, sample: criteria.Sample) -> str:
    members = len(placed.circuit.members)
    mlps = members - len(placed.circuit.heads)
    heads = np.isin(sample.circuits[1:], sample.circuits[0]).sum(1).mean()
    return f"A random circuit shares on average {heads + mlps:.1f} of the {members} sites" + (
        ", among them every MLP, since a layer has only one." if mlps else "."
    )


def _symmetry(
    placed: Placed, task: Task, n_random: int, key: PRNGKeyArray
) -> tuple[Criterion, list[str]]:
    """The criterion, and any note on its words."""
    model, members = placed.model, placed.circuit.heads
    if not (task.symmetry and members):
        why = "The task lists no symmetry." if members else "The circuit has no heads."
        return Criterion(skipped=why), []
    spelled = {word: continuation(model, task.separator + word) for word in task.symmetry}
    ids = {word: tokens[0] for word, tokens in spelled.items() if len(tokens) == 1}
    long = [word for word in spelled if word not in ids]
    notes = [f"The symmetry leaves out words of several tokens: {', '.join(long)}."] * bool(long)
    if len(ids) < FEWEST_SYMMETRY:
        return Criterion(skipped=f"Only {len(ids)} words of the symmetry are single tokens."), notes
    layers, n_heads = sorted({member.site.block for member in members}), head_shape(model)[0]
    try:
        paths = token_paths(model, layers, list(ids.values()))
    except NoTokenPaths as error:
        return Criterion(skipped=str(error)), []
    maps = jax.lax.collapse(token_maps(*map(bridge.to_jax, paths)), 0, 2)
    shown = {m.name: layers.index(m.site.block) * n_heads + (m.site.index or 0) for m in members}
    tested = {shown[member.name] for member in members if member.copies} or set(shown.values())
    rows, heads = np.divmod(sorted(tested), n_heads)
    draws, matrices = jax.random.split(key)
    circuits = rows * n_heads + random_heads(draws, rows, heads, n_heads, n_random)
    return criteria.equivariance(maps, circuits, shown, list(ids), matrices), notes
