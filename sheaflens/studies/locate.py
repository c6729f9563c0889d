"""Find where a model does a task, choose a circuit, and test it on other prompts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Literal

import jax
import numpy as np

from core_jax.circuits.selection import ranking
from frontend_torch import Model
from frontend_torch.edges.circuits import split_model
from frontend_torch.edges.graph import Graph
from frontend_torch.edges.scene import Split
from frontend_torch.passes.anatomy import head_shape, parts
from frontend_torch.texts.spans import continuation
from sheaflens.circuits import EdgeScores, Task, generate_task, read_graph, read_task
from sheaflens.circuits.documents import Named, built_in
from sheaflens.circuits.generators import DEFAULT_PROMPTS
from sheaflens.circuits.task import FEWEST_PROMPTS, MOST_PROMPTS, agreement
from sheaflens.errors import InputError, check_choice, check_kind
from sheaflens.measures.assembly import assemble, used
from sheaflens.measures.causal.estimates import METHODS, Scores, attributed
from sheaflens.measures.causal.evidence import causal_evidence
from sheaflens.measures.causal.found import located
from sheaflens.measures.causal.levels import EdgeLevel, Level, SiteLevel, claim
from sheaflens.measures.causal.maps import REST, patching
from sheaflens.measures.causal.search import SizeSearch, curve, smallest
from sheaflens.measures.causal.shares import Behaviour, affordable
from sheaflens.measures.performance import performance
from sheaflens.results.answer import FEWEST_DRAWS
from sheaflens.results.part import Part
from sheaflens.results.result import Result
from sheaflens.running.tasks import BoundTask, Position, TaskMetric, bind
from sheaflens.settings import Settings

FEWEST_ROWS = 4
MOST_RANDOM = 999


def locate(
    model: Model,
    task: Task | Named = "ioi",
    *,
    metric: TaskMetric | None = None,
    level: Literal["sites", "edges"] | None = None,
    faithfulness: float = 0.8,
    size: int | None = None,
    attribution: Literal["integrated", "plain"] = "integrated",
    graph: EdgeScores | Named | None = None,
    positions: Sequence[Position] | None = None,
    n_prompts: int | None = None,
    n_random: int = 39,
    seed: int = 0,
) -> Result:
    """Map a behaviour by patching, find the smallest circuit that does it, and test that circuit.

    Half of the prompts choose the circuit, and the other half test it.

    Args:
        model: What `load_model` returns.
        task: A task, its file, or "ioi", "induction", "greater-than" or "agreement". Without
            twins, a site's mean stands in for its corrupt value.
        metric: A metric's name, or a torch function of the logits. By default, the task's.
        level: Whether the circuit is made of "sites" (heads and MLPs) or "edges". The default is
            sites, unless `graph` is given.
        faithfulness: The share of the behaviour that the circuit alone must keep.
        size: Take so many of the best sites or edges instead, and prune dead ends.
        attribution: Which estimate ranks them.
        graph: Scores from EAP-IG or MIB, or their JSON file, to rank the edges instead.
        positions: The columns of the maps: marks, "end", "changed" or indices of tokens.
        n_prompts: Use so many prompts in every step. By default each step takes as many as fit a
            fixed amount of arithmetic, and the report says how many.
        n_random: How many random circuits the found one is compared with.
        seed: Seeds the sample, the split and every draw.

    Returns:
        A result with each site's share of the behaviour, as in `result["locate.head.9.6"]`, the
        answers "locate.faithfulness" and "locate.necessity", and the artifacts "circuit.toml" and
        "graph.json".

    Example:
        >>> result = sl.locate(model, sl.read_task("pairs.jsonl"))
        >>> sl.lens(model, result.artifacts["circuit.toml"], "pairs.jsonl")
    """
    check_kind("model", model, Model, "what load_model returns")
    kind = level or ("sites" if graph is None else "edges")
    check_options(
        kind, faithfulness, size, attribution, graph is not None, n_prompts, n_random, seed
    )
    given = graph if isinstance(graph, EdgeScores | None) else read_graph(graph)
    positions = [positions] if isinstance(positions, str | int) else positions
    task = _task(model, task, n_prompts, seed)
    bound, first, second = _halves(model, task, metric, n_prompts, seed)
    for position in positions or ():
        if position != REST:
            bound.columns(position)
    split, notes = _split(model, kind, given)
    shape = split.graph if split else Graph(model.n_layers, head_shape(model)[0])
    items: Level = EdgeLevel(split) if split and kind == "edges" else SiteLevel(shape)
    if size is not None and size > len(items):
        raise InputError(f"{model.name} has {len(items):,} {kind}: lower size (--size).")

    resamples, draws = jax.random.split(jax.random.key(seed))
    done = performance(bound, resamples)
    behaviour = Behaviour.of(bound, resamples, thrifty=n_prompts is None)
    choosing, held_out = behaviour.take(first), behaviour.take(second)
    maps = patching(behaviour, positions)
    exact = maps.effects[[row for row in first if row < len(maps.effects)]]
    found = [done.part(), maps.part()]
    if given is not None:
        scored, scores = choosing, _given(given)
    elif split is None:
        scored, scores = choosing.take(range(len(exact))), Scores(exact[:, :0], exact, {})
    else:
        estimates = attributed(choosing, split, exact)
        scored, scores = estimates.behaviour, estimates.scores[attribution]
        found.append(estimates.part())

    order = ranking((scores.edges if kind == "edges" else scores.nodes).mean(0))
    if size is None:
        search = smallest(choosing, items, order, faithfulness)
    else:
        search = SizeSearch(size, items.pruned(order[:size]), {})
    traced, area = curve(held_out, items, order) if kind == "edges" else ([], None)
    circuit = located(scored, items, scores, search, traced, choosing)
    tested = causal_evidence(
        held_out, claim(model, circuit.circuit, split), n_random, draws, done.doubt
    )
    settings = {
        "task": task.name,
        "metric": bound.metric_name,
        "level": kind,
        "faithfulness": None if size else faithfulness,
        "size": search.size,
        "ranking": given.name if given else f"{attribution} attribution" if split else "patching",
        "prompts": len(bound),
        "random_circuits": n_random,
        "seed": seed,
    }
    own = Part(
        {"locate.area": area} if area else {}, notes=[*bound.task.notes, *notes], settings=settings
    )
    inputs = [used("task", task), *([used("graph", given.scores)] if given else [])]
    return assemble("locate", model, *inputs, tested.part("locate"), circuit.part(), own, *found)


def check_options(
    level: str,
    faithfulness: float,
    size: int | None,
    attribution: str,
    has_graph: bool,
    n_prompts: int | None,
    n_random: int,
    seed: int,
) -> None:
    Settings(seed=seed)  # checks the seed's range
    check_choice("level", level, ("sites", "edges"))
    check_choice("attribution", attribution, METHODS)
    if has_graph and level != "edges":
        raise InputError("A graph's file scores edges: leave out level (--level), or set edges.")
    if not 0 < faithfulness <= 1:
        raise InputError(f"Set faithfulness above 0 and at most 1, not {faithfulness}.")
    limits = {
        "size (--size)": (size, 1, np.inf),
        "n_prompts (--prompts)": (n_prompts, FEWEST_ROWS, np.inf),
        "n_random (--random)": (n_random, FEWEST_DRAWS, MOST_RANDOM),
    }
    for name, (value, least, most) in limits.items():
        if value is not None and not (hasattr(value, "__index__") and least <= value <= most):
            allowed = f"of {least} or more" if most == np.inf else f"from {least} to {most}"
            raise InputError(f"Set {name} to a whole number {allowed}, not {value!r}.")


def _task(model: Model, task: Task | Named, count: int | None, seed: int) -> Task:
    count = max(FEWEST_PROMPTS, count or DEFAULT_PROMPTS)
    if agreement.is_named(task):
        return agreement.agreement(count, seed)
    if name := built_in(task):
        return generate_task(name, partial(continuation, model), count, seed)
    return task if isinstance(task, Task) else read_task(task)


def _halves(
    model: Model, task: Task, metric: TaskMetric | None, count: int | None, seed: int
) -> tuple[BoundTask, list[int], list[int]]:
    """The sample, and its rows that choose and that test. They alternate, so any start has both."""
    task.check_size(FEWEST_ROWS)
    if count is None:
        trial = bind(model, task.sample(MOST_PROMPTS, seed), metric)
        tokens = 3 * sum(map(len, trial.tokens)) / len(trial)  # the prompt twice, and its twin
        count = min(MOST_PROMPTS, max(FEWEST_PROMPTS, affordable(trial, tokens, steps=1.2)))
    sample = bind(model, task.sample(count, seed), metric).task
    first, second = sample.divide((1, 1), seed)
    turns = zip_longest(first.shuffled(seed).prompts, second.shuffled(seed).prompts)
    rows = [(side, prompt) for pair in turns for side, prompt in enumerate(pair) if prompt]
    # Rows that would join the two halves serve the maps alone.
    placed = {prompt.identity for _, prompt in rows}
    rows += [(2, p) for p in sample.shuffled(seed).prompts if p.identity not in placed]
    bound = bind(model, replace(sample, prompts=tuple(prompt for _, prompt in rows)), metric)
    sides = np.array([side for side, _ in rows])
    return bound, np.flatnonzero(sides == 0).tolist(), np.flatnonzero(sides == 1).tolist()


def _split(model: Model, level: str, given: EdgeScores | None) -> tuple[Split | None, list[str]]:
    """A circuit of sites can do without edges, by exact patching alone."""
    for layer in range(model.n_layers):
        parts(model, layer)
    try:
        split = split_model(model)
    except ValueError as error:
        if level == "edges":
            raise InputError(str(error)) from None
        why = str(error).rpartition(":")[0]
        return None, [f"{why}. So there is no attribution, and exact patching ranks the sites."]
    if given is not None and given.graph != split.graph:
        raise InputError(
            f"{given.name} has {len(given.graph):,} edges, but {model.name} has "
            f"{len(split.graph):,}: give a graph that was made for this model."
        )
    return split, []


def _given(file: EdgeScores) -> Scores:
    """One row of means. A node's score is the sum over the edges that leave it."""
    nodes = np.bincount(file.graph.ends[0], -file.scores)[1:]
    return Scores(-file.scores[None], nodes[None], {})
