"""Fit a circuit and a task to one model: check them, find their tokens, and record them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int, PRNGKeyArray

import bridge
from core_jax.lens.nulls import random_heads
from core_jax.lens.writes import Writes, isometric
from frontend_torch import Model, Tokens, tokenize
from frontend_torch.anatomy import head_shape, parts
from frontend_torch.lens.induction import head_scores
from frontend_torch.lens.writes import Recording, Slot, record_sites
from frontend_torch.spans import token_columns
from frontend_torch.tokens import quote
from sheaflens.circuits import Circuit, Site, Task, check_pairing, make_circuit, read_circuit
from sheaflens.circuits.documents import Named, built_in
from sheaflens.errors import InputError

GPT2_SMALL = ("gpt2", 12, 12, 768)
LEAST_ATTENTION = 0.3
INDUCTION_HEADS = 5
PREVIOUS_HEADS = 2


@dataclass(frozen=True)
class Binding:
    """`columns` holds each site's token in each prompt."""

    model: Model
    circuit: Circuit
    tokens: Sequence[Tokens]
    columns: Int[np.ndarray, "sites prompts"]

    @property
    def slots(self) -> list[Slot]:
        """The attention of each head's layer at its position. Heads may share a slot."""
        return [self._slot(i) for i in range(len(self.circuit.heads))]

    @property
    def n_distinct(self) -> int:
        """How many prompts differ by the last site. The others give the same writes again."""
        ends = self.columns.max(0) + 1
        return len({row[:end] for row, end in zip(self.tokens, ends, strict=True)})

    def record(
        self, probes: int = 0, watched: Sequence[int] = (), seed: int = 0
    ) -> tuple[Writes, Recording]:
        mlps = list(map(self._slot, range(len(self.circuit.heads), len(self.circuit.sites))))
        attention = list(dict.fromkeys(self.slots))
        found = record_sites(
            self.model, self.tokens, attention, mlps, probes=probes, watched=watched, seed=seed
        )
        return isometric(*map(bridge.to_jax, (found.z, found.w_o, found.mlps))), found

    def circuits(self, key: PRNGKeyArray, count: int) -> Int[np.ndarray, "circuits heads"]:
        """The circuit's heads, then those of `count` random ones, as indices into the writes."""
        slots, n_heads = self.slots, head_shape(self.model)[0]
        numbered = list(dict.fromkeys(slots))
        sites = [
            (s.layer, s.head, numbered.index(slot))
            for s, slot in zip(self.circuit.heads, slots, strict=True)
        ]
        layers, heads, slot_numbers = np.array(sites, int).reshape(-1, 3).T
        return slot_numbers * n_heads + random_heads(key, layers, heads, n_heads, count)

    def reaches(self, sender: int, receiver: int) -> bool:
        """Whether the one site is computed before the other, and at no later token."""
        a, b = self.circuit.sites[sender], self.circuit.sites[receiver]
        earlier = a.stage < b.stage and (
            a.layer < b.layer or not parts(self.model, a.layer).parallel
        )
        return earlier and bool((self.columns[sender] <= self.columns[receiver]).all())

    def _slot(self, site: int) -> Slot:
        return Slot(self.circuit.sites[site].layer, tuple(self.columns[site].tolist()))


def bind(model: Model, circuit: Circuit, task: Task) -> Binding:
    """Check that every site exists in the model and in every prompt. No prompt is run."""
    n_heads = head_shape(model)[0]
    for site in circuit.sites:
        if site.layer >= model.n_layers or (site.head or 0) >= n_heads:
            raise InputError(
                f"{circuit.name} has {site.name}, but {model.name} has layers 0 to "
                f"{model.n_layers - 1} and heads 0 to {n_heads - 1}: correct the circuit."
            )
    check_pairing(circuit, task)
    texts = [prompt.text for prompt in task.prompts]
    tokens = tokenize(model, texts)
    named = token_columns(model, texts, tokens, [prompt.marks for prompt in task.prompts])
    rows = list(zip(texts, tokens, named, strict=True))
    columns = np.array([[_column(site, *row) for row in rows] for site in circuit.sites])
    bound = Binding(model, circuit, tokens, columns)
    if bound.n_distinct < 2:
        raise InputError(
            f"Every prompt of {task.name} is the same up to the last site of {circuit.name}, so "
            "its writes never vary: correct the positions."
        )
    for a, b in circuit.edges:
        if not bound.reaches(a, b):
            later = np.flatnonzero(columns[a] > columns[b])
            where = f"the prompt {quote(texts[later[0]])}" if later.size else "a parallel block"
            raise InputError(
                f"The edge {circuit.sites[a]} -> {circuit.sites[b]} runs backward in {where}, "
                "where the second cannot read the first: correct the edge or the positions."
            )
    for site in circuit.sites:
        parts(model, site.layer)
    return bound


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


def _column(site: Site, text: str, tokens: Tokens, named: dict[str, int]) -> int:
    column = named.get(site.mark, len(tokens) - 1) + site.offset
    if not 0 <= column < len(tokens):
        raise InputError(
            f"The position {site.position} lies outside the prompt {quote(text)}: correct the "
            "offset or the mark."
        )
    return column
