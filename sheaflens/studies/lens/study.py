"""Check the inputs, measure a circuit's geometry, and test it by patching."""

from dataclasses import asdict
from functools import partial

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from core_jax.circuits.selection import correlation
from frontend_torch import Model
from frontend_torch.passes.anatomy import head_shape
from frontend_torch.texts.spans import continuation
from sheaflens.circuits import Circuit, Task, check_pairing, generate_task, read_task
from sheaflens.circuits.circuit import digest
from sheaflens.circuits.documents import Named, built_in
from sheaflens.circuits.generators import DEFAULT_PROMPTS
from sheaflens.circuits.pairing import check_marks, check_sample, has_labels
from sheaflens.circuits.task import FEWEST_PROMPTS, MOST_PROMPTS
from sheaflens.errors import InputError
from sheaflens.measures.assembly import assemble, describe_model, used
from sheaflens.measures.causal.evidence import causal_evidence
from sheaflens.measures.causal.levels import Claim, claim
from sheaflens.measures.causal.shares import Behaviour
from sheaflens.measures.lens.standing import Standing
from sheaflens.measures.performance import performance
from sheaflens.results.answer import FEWEST_DRAWS
from sheaflens.results.details.lens import CODES, CircuitDetail, MemberDetail
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.results.result import Result
from sheaflens.running.tasks import BoundTask, TaskMetric, bind
from sheaflens.settings import Settings
from sheaflens.studies.lens.binding import Placed, choose_circuit, find_induction, place, shape
from sheaflens.studies.lens.geometry import Sizes, geometry


def lens(
    model: Model,
    circuit: Circuit | Named = "ioi",
    task: Task | Named | None = None,
    *,
    compare: Model | None = None,
    compare_circuit: Circuit | Named | None = None,
    causal: bool = True,
    metric: TaskMetric | None = None,
    n_prompts: int | None = None,
    n_random: int = 99,
    probes: int = 4,
    rank: int = 1,
    edge_rank: int = 4,
    seed: int = 0,
) -> Result:
    """Ask whether a circuit stands out from random ones, in its geometry and under patching.

    Args:
        model: What `load_model` returns.
        circuit: A circuit, its file, or "ioi", "induction" or "greater-than".
        task: A task, its file, or one of those names. A built-in circuit brings its own.
        compare: A second model, for the criterion across models.
        compare_circuit: Its circuit, if the heads are others.
        causal: Whether to patch the circuit, which needs a task with answers or twins.
        metric: What patching measures: a metric's name, or a function of the logits.
        n_prompts: By default 400 generated prompts, or all of a file up to 1,000.
        n_random: How many random circuits each test draws.
        probes: Backward passes a prompt, which estimate the Fisher matrix.
        rank: That of a class's subspace.
        edge_rank: That of an edge's maps.
        seed: Seeds the sample and every draw.

    Returns:
        A result with the answers "lens.geometry", "lens.faithfulness" and "lens.necessity", and
        the figures and outcomes of six published criteria.

    Example:
        >>> sl.lens(model, "circuit.toml", "prompts.csv").answers["lens.necessity"].outcome
    """
    Settings(seed=seed)  # checks the seed's range
    task = _choose_task(model, circuit, task, n_prompts, seed)
    sizes = Sizes(n_random, probes, rank, edge_rank, seed)
    _check_sizes(model, task, sizes)
    first, *others = _place_all(model, circuit, task, compare, compare_circuit, seed)
    scored = task.has_answers or task.has_twins or metric is not None
    bound = [bind(each.model, task, metric) for each in (first, *others) if scored]
    claimed = claim(model, first.circuit) if bound and causal else None
    fresh = _unseen(bound[0], first.circuit) if claimed else []

    uses = ("circuits", "others", "task", *CODES)
    keys = dict(zip(uses, jax.random.split(jax.random.key(seed), len(uses)), strict=True))
    shaped = geometry(first, others[0] if others else None, task, sizes, keys)
    done = [performance(each, keys["task"]) for each in bound]
    parts = [each.part(name) for each, name in zip(done, ("task", "compared_task"), strict=False)]
    if claimed:
        behaviour = Behaviour.of(bound[0], keys["task"]).take(fresh)
        parts.append(
            _causal(behaviour, claimed, shaped.standing, n_random, keys["circuits"], done[0].doubt)
        )
    settings = {
        "circuit": first.circuit.name,
        "task": task.name,
        "seed": seed,
        "prompts": len(task),
        "random_circuits": n_random,
        "probes": probes,
        "rank": rank,
        "edge_rank": edge_rank,
        "compare": compare and compare.name,
        "metric": bound[0].metric_name if bound else None,
    }
    notes = [note for each in bound for note in each.task.notes]
    if claimed and first.circuit.mlps_run:
        notes.append("The circuit lists no MLP, so the causal tests leave every MLP to run.")
    own = Part(notes=notes, settings=settings)
    return assemble("lens", model, _inputs(task, [first, *others]), own, shaped.part(), *parts)


def _causal(
    behaviour: Behaviour,
    claimed: Claim,
    standing: Standing | None,
    n_random: int,
    key: PRNGKeyArray,
    doubt: str | None,
) -> Part:
    found = causal_evidence(behaviour, claimed, n_random, key, doubt)
    if not (standing and len(found.drops) == len(standing.members)):
        return found.part("lens")
    drops = [abs(drop.value or 0) for drop in found.drops.values()]
    agreement = Figure.of(correlation(standing.members, np.array(drops), ranks=True))
    return Part.join(found.part("lens"), Part({"lens.agreement": agreement}))


def _unseen(bound: BoundTask, circuit: Circuit) -> list[int]:
    """The prompts that did not choose the circuit."""
    seen, prompts = set(circuit.chosen_on), bound.task.prompts
    rows = [i for i, prompt in enumerate(prompts) if seen.isdisjoint(map(digest, prompt.texts))]
    if len(rows) < 2:
        raise InputError(
            f"The prompts of {bound.task.name} chose {circuit.name}, so they cannot test it: give "
            "others, or set causal=False (--no-causal)."
        )
    return rows


def _choose_task(
    model: Model, circuit: Circuit | Named, task: Task | Named | None, count: int | None, seed: int
) -> Task:
    check_pairing(circuit, task)
    task = str(circuit) if task is None else task
    if name := built_in(task):
        count = DEFAULT_PROMPTS if count is None else count
        task = generate_task(name, partial(continuation, model), count, seed)
    task = task if isinstance(task, Task) else read_task(task)
    check_sample(task)
    if has_labels(task):
        return task.split(seed, count)
    task = task.distinct()
    if count is not None and not FEWEST_PROMPTS <= count <= len(task):
        raise InputError(f"Set n_prompts (--prompts) from {FEWEST_PROMPTS} to {len(task):,}.")
    return task.sample(count or MOST_PROMPTS, seed)


def _check_sizes(model: Model, task: Task, sizes: Sizes) -> None:
    head_dim, smallest = head_shape(model)[1], np.unique(task.classes, return_counts=True)[1].min()
    limits = {
        "n_random (--random)": (sizes.n_random, FEWEST_DRAWS, 999),
        "probes (--probes)": (sizes.passes, 1, 64),
        "rank (--rank)": (sizes.rank, 1, min(head_dim - 1, smallest // 2)),
        "edge_rank (--edge-rank)": (sizes.edge_rank, 1, min(head_dim, len(task) // 4)),
    }
    for name, (value, least, most) in limits.items():
        if not least <= value <= most:
            raise InputError(f"Set {name} from {least} to {most} for this run, not {value}.")


def _place_all(
    model: Model,
    circuit: Circuit | Named,
    task: Task,
    compare: Model | None,
    compare_circuit: Circuit | Named | None,
    seed: int,
) -> list[Placed]:
    """Every check comes before the search for induction heads, which runs a model."""
    asked = [(model, circuit)]
    if compare is not None:
        if compare_circuit is None and not built_in(circuit) and shape(compare) != shape(model):
            raise InputError(
                f"{compare.name} is not built like {model.name}, so the same heads mean nothing "
                "there: give its circuit (--compare-circuit)."
            )
        asked.append((compare, compare_circuit or circuit))
    elif compare_circuit is not None:
        raise InputError("A second circuit needs a second model: give it (--compare).")
    chosen = [(each, choose_circuit(each, named)) for each, named in asked]
    if not all(known for _, known in chosen):
        check_marks("induction", task)
    bound = [place(each, known, task) if known else None for each, known in chosen]
    return [
        done or place(each, find_induction(each, seed), task)
        for done, (each, _) in zip(bound, chosen, strict=True)
    ]


def _inputs(task: Task, placed: list[Placed]) -> Part:
    prompts = [{"text": prompt.text, "label": prompt.label} for prompt in task.prompts]
    details = {"prompts": prompts, "numeric_label": task.numbers is not None}
    parts = [used("task", task if task.source else asdict(task)), Part({}, {}, details, task.notes)]
    for role, each in zip(("circuit", "compared_circuit"), placed, strict=False):
        circuit = each.circuit
        members = [
            MemberDetail(
                m.site.block,
                m.site.index,
                m.mark,
                m.offset,
                m.role,
                m.copies,
                m.name,
                m.position,
                m.everywhere,
            )
            for m in circuit.members
        ]
        stored = CircuitDetail(circuit.name, members, list(circuit.edges), circuit.wires)
        parts += [used(role, stored), Part(details={role: stored}, notes=circuit.notes)]
    parts += [Part(details={"compared_model": describe_model(each.model)}) for each in placed[1:]]
    return Part.join(*parts)
