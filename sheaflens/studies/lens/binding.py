"""Fit a circuit and a task to one model: check them, find their tokens, and record them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int, PRNGKeyArray

import bridge
from core_jax.lens.nulls import random_heads
from core_jax.lens.writes import Writes, isometric, pulled_back
from frontend_torch import Model, Site, Tokens
from frontend_torch.lens.induction import head_scores
from frontend_torch.lens.writes import record_writes
from frontend_torch.passes.anatomy import head_shape, parts
from frontend_torch.texts.tokens import quote
from sheaflens.circuits import Circuit, Task, make_circuit, read_circuit
from sheaflens.circuits.documents import Named, built_in
from sheaflens.circuits.pairing import check_marks
from sheaflens.errors import InputError
from sheaflens.running.tasks.encoding import encode

GPT2_SMALL = ("gpt2", 12, 12, 768)
LEAST_ATTENTION = 0.3
INDUCTION_HEADS = 5
PREVIOUS_HEADS = 2


@dataclass(frozen=True)
class Placed:
    """A circuit in one model. `columns` holds each member's token in each prompt."""

    model: Model
    circuit: Circuit
    tokens: Sequence[Tokens]
    columns: Int[np.ndarray, "members prompts"]

    @property
    def places(self) -> list[tuple[Site, tuple[int, ...]]]:
        """Where each member is read. The heads of one block at one position share a place."""
        sites = (Site.heads(m.site.block) if m.is_head else m.site for m in self.circuit.members)
        return list(zip(sites, map(tuple, self.columns.tolist()), strict=True))

    @property
    def n_distinct(self) -> int:
        """How many prompts differ by the last member. The others give the same writes again."""
        ends = self.columns.max(0) + 1
        return len({row[:end] for row, end in zip(self.tokens, ends, strict=True)})

    def record(self, passes: int = 0, seed: int = 0) -> tuple[Writes, Writes]:
        """The writes of every head and MLP at the circuit's places, and their Fisher factors."""
        places, count = self.places, len(self.circuit.heads)
        places = [*dict.fromkeys(places[:count]), *places[count:]]
        *found, gradients = map(
            bridge.to_jax, record_writes(self.model, self.tokens, places, passes, seed)
        )
        writes = isometric(*found)
        return writes, pulled_back(writes, gradients) if passes else writes

    def circuits(self, key: PRNGKeyArray, count: int) -> Int[np.ndarray, "circuits heads"]:
        """The circuit's heads, then those of `count` random ones, as indices into the writes."""
        places, n_heads = self.places, head_shape(self.model)[0]
        numbered = list(dict.fromkeys(places))
        rows = [
            (head.site.block, head.site.index, numbered.index(place))
            for head, place in zip(self.circuit.heads, places, strict=False)
        ]
        layers, heads, numbers = np.array(rows, int).reshape(-1, 3).T
        return numbers * n_heads + random_heads(key, layers, heads, n_heads, count)

    def reaches(self, sender: int, receiver: int) -> bool:
        """Whether the one member is computed before the other, and at no later token."""
        a, b = self.circuit.members[sender], self.circuit.members[receiver]
        earlier = a.site.stage < b.site.stage and (
            a.site.block < b.site.block or not parts(self.model, a.site.block).parallel
        )
        in_order = bool((self.columns[sender] <= self.columns[receiver]).all())
        return earlier and (in_order or a.everywhere or b.everywhere)


def place(model: Model, circuit: Circuit, task: Task) -> Placed:
    """Check that every member exists in the model and in every prompt. No prompt is run."""
    n_heads, members = head_shape(model)[0], circuit.members
    for member in members:
        if member.site.block >= model.n_layers or (member.site.index or 0) >= n_heads:
            raise InputError(
                f"{circuit.name} has {member.name}, but {model.name} has layers 0 to "
                f"{model.n_layers - 1} and heads 0 to {n_heads - 1}: correct the circuit."
            )
    check_marks(circuit, task)
    rows = encode(model, task)
    at = {p: [row.column(p)[0] for row in rows] for p in dict.fromkeys(m.position for m in members)}
    columns = np.array([at[member.position] for member in members])
    placed = Placed(model, circuit, [row.prompt.tokens for row in rows], columns)
    if placed.n_distinct < 2:
        raise InputError(
            f"Every prompt of {task.name} is the same up to the last site of {circuit.name}, so "
            "its writes never vary: correct the positions."
        )
    for a, b in circuit.edges:
        if not placed.reaches(a, b):
            later = np.flatnonzero(columns[a] > columns[b])
            text = task.prompts[later[0]].text if later.size else ""
            where = f"the prompt {quote(text)}" if text else "a parallel block"
            raise InputError(
                f"The edge {members[a]} -> {members[b]} runs backward in {where}, "
                "where the second cannot read the first: correct the edge or the positions."
            )
    for member in members:
        parts(model, member.site.block)
    return placed


def shape(model: Model) -> tuple[str, int, int, int]:
    return model.config.model_type, model.n_layers, head_shape(model)[0], model.width


def choose_circuit(model: Model, circuit: Circuit | Named) -> Circuit | None:
    """The circuit for this model, or None if its induction heads are yet to be found."""
    if isinstance(circuit, Circuit):
        return circuit
    if (name := built_in(circuit)) is None or shape(model) == GPT2_SMALL:
        return read_circuit(circuit)
    if name != "induction":
        raise InputError(
            f"The {name} circuit is published for GPT-2 small, not {model.name}: give a circuit "
            f"file for this model, and {name} as the task."
        )
    return None


def find_induction(model: Model, seed: int = 0) -> Circuit:
    """Up to five induction heads and two previous-token heads below them, by attention alone."""
    induction, previous = (np.asarray(bridge.to_jax(s)) for s in head_scores(model, seed))
    movers = _best(induction, INDUCTION_HEADS)
    # Prefer heads that all of them can read.
    feeders = next(
        filter(None, (_best(previous[:layer], PREVIOUS_HEADS) for layer, _ in movers)), []
    )
    if not (movers and feeders):
        raise InputError(
            f"{model.name} has no induction head with a previous-token head below it (the best "
            f"score {induction.max():.2f} and {previous.max():.2f}; {LEAST_ATTENTION} is needed): "
            "give a circuit file."
        )
    found = {"previous token": (feeders, previous), "induction": (movers, induction)}
    names = {
        role: [f"{layer}.{head}" for layer, head in heads] for role, (heads, _) in found.items()
    }
    roles: dict[str, dict[str, Any]] = {
        "previous token": {"heads": names["previous token"], "position": "answer"},
        "induction": {"heads": names["induction"], "copies": True},
    }
    made = make_circuit("induction", roles, ["previous token -> induction"])
    listed = [
        f"{role} {at[0]}.{at[1]} ({scores[at]:.2f})"
        for role, (heads, scores) in found.items()
        for at in heads
    ]
    note = f"Heads of {model.name}, by attention on repeated random tokens: {', '.join(listed)}."
    return replace(made, notes=(note, *made.notes))


def _best(scores: np.ndarray, count: int) -> list[tuple[int, ...]]:
    ranked = sorted(np.ndindex(scores.shape), key=lambda at: -scores[at])
    return sorted(at for at in ranked[:count] if scores[at] >= LEAST_ATTENTION)
