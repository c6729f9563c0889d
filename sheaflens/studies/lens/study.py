"""Check the inputs, record the circuit once, and apply the six criteria."""

from dataclasses import asdict
from functools import partial
from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

import bridge
from core_jax.lens.nulls import random_heads
from core_jax.lens.symmetry import token_maps
from core_jax.lens.writes import pulled_back
from frontend_torch import Model
from frontend_torch.anatomy import head_shape
from frontend_torch.lens.weights import token_paths
from frontend_torch.spans import continuation
from sheaflens.circuits import Circuit, Task, check_pairing, generate_task, read_task
from sheaflens.circuits.documents import Named, built_in
from sheaflens.circuits.generators import DEFAULT_PROMPTS
from sheaflens.circuits.task import FEWEST_SYMMETRY
from sheaflens.errors import InputError
from sheaflens.measures.findings import Findings
from sheaflens.results.result import Result
from sheaflens.settings import Settings
from sheaflens.studies.lens import criteria
from sheaflens.studies.lens.binding import Binding, bind, choose_circuit, find_induction, shape
from sheaflens.studies.lens.performance import Answers
from sheaflens.studies.lens.verdict import FEWEST_DRAWS, Criterion, patterns

# The source's sample sizes. M11 compares two samples of 200.
ENOUGH_PROMPTS = {"c10": 200, "m10": 200, "c11": 200, "m11": 400, "m12": 200}


def lens(
    model: Model,
    circuit: Circuit | Named = "ioi",
    task: Task | Named | None = None,
    *,
    compare: Model | None = None,
    compare_circuit: Circuit | Named | None = None,
    n_prompts: int | None = None,
    n_random: int = 99,
    probes: int = 4,
    rank: int = 1,
    edge_rank: int = 4,
    seed: int = 0,
) -> Result:
    """Test a circuit's geometry against six published thresholds and against nulls.

    `circuit` and `task` are files, objects from `sheaflens.circuits`, or the names "ioi",
    "induction" and "greater-than". A built-in circuit brings its own task. `compare` is a second
    model for M12, with `compare_circuit` if its heads are others. `n_prompts` defaults to all of
    a file or 400 generated ones, `n_random` counts the random circuits, and `probes` the backward
    passes a prompt. `rank` is that of a class's subspace, and `edge_rank` that of an edge's maps.
    """
    Settings(seed=seed)  # checks the seed's range
    task = _choose_task(model, circuit, task, n_prompts, seed)
    _check_sizes(model, task, n_random, probes, rank, edge_rank)
    first, *second = _bind_all(model, circuit, task, compare, compare_circuit, seed)
    findings = Findings("lens", model, circuit=first.circuit.name, task=task.name, seed=seed)
    findings.settings.update(prompts=len(task.prompts), random_circuits=n_random, probes=probes)
    findings.settings.update(rank=rank, edge_rank=edge_rank, compare=compare and compare.name)
    _describe(findings, task, [first, *second])

    uses = ("circuits", "others", "task", "c10", "m10", "c11", "m11", "m12", "c13")
    keys = dict(zip(uses, jax.random.split(jax.random.key(seed), len(uses)), strict=True))
    # C13 needs only weights, so a model whose weights it cannot read is refused before the prompts.
    c13 = _symmetry(findings, first, task, n_random, keys["c13"])
    answers = Answers(model, task)
    writes, recording = first.record(probes, answers.watched, seed)
    answers.report(findings, "task", recording, keys["task"])
    factors = pulled_back(writes, bridge.to_jax(recording.gradients))
    sample = criteria.Sample(writes, first.circuits(keys["circuits"], n_random))
    _note_overlap(findings, first.circuit, sample)

    edges = first.circuit.edges
    pairs = permutations(range(len(first.circuit.sites)), 2)
    unjoined = [pair for pair in pairs if pair not in edges and first.reaches(*pair)]
    found = {
        "c10": criteria.c10(sample, factors, _targets(task), keys["c10"]),
        "m10": criteria.m10(sample, edges, unjoined, edge_rank, keys["m10"]),
        "c11": criteria.c11(sample, task.classes, rank, keys["c11"]),
        "m11": criteria.m11(sample, [p.condition for p in task.prompts], keys["m11"]),
        "m12": Criterion(skipped="No second model was given (--compare)."),
        "c13": c13,
    }
    for other in second:
        answers = Answers(other.model, task)
        writes, recording = other.record(watched=answers.watched)
        answers.report(findings, "compared_task", recording, keys["task"])
        compared = criteria.Sample(writes, other.circuits(keys["others"], n_random))
        found["m12"] = criteria.m12(sample, compared, keys["m12"])

    for code, criterion in found.items():
        if (n := first.n_distinct) < ENOUGH_PROMPTS.get(code, 0):
            criterion.doubt = f"It needs {ENOUGH_PROMPTS[code]} distinct prompts, and had {n}."
        criterion.report(findings, code)
    findings.details["patterns"] = patterns({code: c.outcome for code, c in found.items()})
    return findings.result()


def _choose_task(
    model: Model, circuit: Circuit | Named, task: Task | Named | None, count: int | None, seed: int
) -> Task:
    check_pairing(circuit, task)
    task = task or str(circuit)
    if name := built_in(task):
        count = DEFAULT_PROMPTS if count is None else count
        task = generate_task(name, partial(continuation, model), count, seed)
    return (task if isinstance(task, Task) else read_task(task)).split(seed, count)


def _check_sizes(
    model: Model, task: Task, n_random: int, probes: int, rank: int, edge_rank: int
) -> None:
    head_dim, smallest = head_shape(model)[1], np.unique(task.classes, return_counts=True)[1].min()
    limits = {
        "n_random (--random)": (n_random, FEWEST_DRAWS, 999),
        "probes (--probes)": (probes, 1, 64),
        "rank (--rank)": (rank, 1, min(head_dim - 1, smallest // 2)),
        "edge_rank (--edge-rank)": (edge_rank, 1, min(head_dim, len(task.prompts) // 4)),
    }
    for name, (value, least, most) in limits.items():
        if not least <= value <= most:
            raise InputError(f"Set {name} from {least} to {most} for this run, not {value}.")


def _bind_all(
    model: Model,
    circuit: Circuit | Named,
    task: Task,
    compare: Model | None,
    compare_circuit: Circuit | Named | None,
    seed: int,
) -> list[Binding]:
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
        check_pairing("induction", task)
    bound = [bind(each, known, task) if known else None for each, known in chosen]
    return [
        done or bind(each, find_induction(each, seed), task)
        for done, (each, _) in zip(bound, chosen, strict=True)
    ]


def _describe(findings: Findings, task: Task, bindings: list[Binding]) -> None:
    findings.used("task", task if task.source else asdict(task))
    if task.source and task.source.rows_used > len(task.prompts):
        findings.notes.append(f"A random {len(task.prompts)} of these prompts were run, as asked.")
    findings.details["prompts"] = [{"text": p.text, "label": p.label} for p in task.prompts]
    findings.details["numeric_label"] = task.numbers is not None
    for role, binding in zip(("circuit", "compared_circuit"), bindings, strict=False):
        circuit = binding.circuit
        sites = [{**asdict(s), "name": s.name, "position": s.position} for s in circuit.sites]
        findings.details[role] = {"name": circuit.name, "sites": sites, "edges": circuit.edges}
        findings.used(role, findings.details[role])
        findings.notes += circuit.notes
    for other in bindings[1:]:
        provenance = Findings("lens", other.model).result().provenance
        findings.details["compared_model"] = {
            k: provenance[k] for k in ("model", "revision", "dtype", "quantization")
        }


def _note_overlap(findings: Findings, circuit: Circuit, sample: criteria.Sample) -> None:
    mlps = len(circuit.sites) - len(circuit.heads)
    heads = np.isin(sample.circuits[1:], sample.circuits[0]).sum(1).mean()
    findings.notes.append(
        f"A random circuit shares on average {heads + mlps:.1f} of the {len(circuit.sites)} sites"
        + (", among them every MLP, since a layer has only one." if mlps else ".")
    )


def _targets(task: Task) -> Float[Array, "prompts targets"]:
    if task.numbers is not None:
        return jnp.asarray(task.numbers)[:, None]
    names, ids = np.unique(task.classes, return_inverse=True)
    return jax.nn.one_hot(ids, len(names))


def _symmetry(
    findings: Findings, binding: Binding, task: Task, n_random: int, key: PRNGKeyArray
) -> Criterion:
    model, sites = binding.model, binding.circuit.heads
    if not (task.symmetry and sites):
        return Criterion(
            skipped="The task lists no symmetry." if sites else "The circuit has no heads."
        )
    spelled = {word: continuation(model, task.separator + word) for word in task.symmetry}
    ids = {word: tokens[0] for word, tokens in spelled.items() if len(tokens) == 1}
    if long := [word for word in spelled if word not in ids]:
        findings.notes.append(f"C13 leaves out words of several tokens: {', '.join(long)}.")
    if len(ids) < FEWEST_SYMMETRY:
        return Criterion(skipped=f"Only {len(ids)} words of the symmetry are single tokens.")
    layers, n_heads = sorted({site.layer for site in sites}), head_shape(model)[0]
    maps = token_maps(*map(bridge.to_jax, token_paths(model, layers, list(ids.values()))))
    shown = {site.name: layers.index(site.layer) * n_heads + (site.head or 0) for site in sites}
    tested = {shown[site.name] for site in sites if site.copies} or set(shown.values())
    rows, heads = np.divmod(sorted(tested), n_heads)
    draws, matrices = jax.random.split(key)
    circuits = rows * n_heads + random_heads(draws, rows, heads, n_heads, n_random)
    criterion = criteria.c13(jax.lax.collapse(maps, 0, 2), circuits, shown, matrices)
    criterion.details["words"] = list(ids)
    return criterion
