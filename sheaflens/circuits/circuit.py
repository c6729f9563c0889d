"""A circuit: heads and MLPs at named positions, their roles, and the edges between them."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from frontend_torch.edges.graph import edge_ends, node_name
from frontend_torch.sites import Site
from sheaflens.data.cells import key, quote, tidy
from sheaflens.data.documents import texts, with_keys
from sheaflens.errors import InputError

MOST_MEMBERS = 2_000
MOST_EDGES = 5_000

_HEAD = re.compile(r"(\d{1,4})\.(\d{1,4})")
_MLP = re.compile(r"(?:mlp ?)?(\d{1,4})", re.IGNORECASE)
_POSITION = re.compile(r"(\w+)\s*([+-]\s*\d{1,6})?")


def short_name(site: Site) -> str:
    """A head or an MLP as circuit files and plots spell it: 9.6 or mlp8."""
    return f"mlp{site.block}" if site.index is None else f"{site.block}.{site.index}"


def digest(text: str) -> str:
    """A short name for a prompt, which does not give the prompt away."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]


@dataclass(frozen=True)
class Member:
    """A head or an MLP in a circuit, read `offset` tokens after the token that `mark` names.

    With `everywhere` it belongs to the circuit at every token, and only its geometry is read there.
    """

    site: Site
    mark: str = "end"
    offset: int = 0
    role: str = field(default="", compare=False)
    copies: bool = field(default=False, compare=False)
    everywhere: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"{self.name}@{self.position}"

    @property
    def name(self) -> str:
        return short_name(self.site)

    @property
    def position(self) -> str:
        return f"{self.mark}{self.offset:+}" if self.offset else self.mark

    @property
    def is_head(self) -> bool:
        return self.site.index is not None


@dataclass(frozen=True)
class Circuit:
    """Heads come first in `members`, then MLPs. An edge is two indices into them.

    `wires` names edges of the model's whole graph, such as "a5.h5->a8.h6<v>". A circuit that has
    wires is tested as those edges alone, and any other as its members. With `mlps_run`, the MLPs
    are no part of the claim, so no test makes them corrupt. `chosen_on` has the `digest` of each
    prompt that chose the circuit, which no test may then use.
    """

    name: str
    members: tuple[Member, ...]
    edges: tuple[tuple[int, int], ...]
    notes: tuple[str, ...] = ()
    wires: tuple[str, ...] = field(default=(), repr=False)
    mlps_run: bool = False
    chosen_on: tuple[str, ...] = field(default=(), repr=False)

    @property
    def heads(self) -> tuple[Member, ...]:
        return tuple(member for member in self.members if member.is_head)

    def as_text(self) -> str:
        """The TOML file that `read_circuit` reads."""
        roles = defaultdict(list)
        for member in self.members:
            roles[member.role].append(member)
        edges = [f"{self.members[a]} -> {self.members[b]}" for a, b in self.edges]
        lines = [
            f"{name} = [\n" + "".join(f"    {_toml(item)},\n" for item in items) + "]"
            for name, items in (("edges", edges), ("wires", self.wires))
            if items
        ]
        if self.mlps_run != (self.heads == self.members and not self.wires):
            lines.append(f"mlps_run = {_toml(self.mlps_run)}")
        if self.chosen_on:
            lines.append("# Digests of the prompts that chose it. Its tests leave those out.")
            lines.append(f"chosen_on = {_toml(self.chosen_on)}")
        for role, members in roles.items():
            fields = {
                "heads": [member.name for member in members if member.is_head],
                "mlps": [member.site.block for member in members if not member.is_head],
                "position": members[0].position,
                "everywhere": members[0].everywhere,
                "copies": members[0].copies,
            }
            lines.append(f"\n[roles.{_toml(role)}]")
            lines += [f"{name} = {_toml(value)}" for name, value in fields.items() if value]
        return "\n".join(lines).lstrip() + "\n"


def make_circuit(
    name: str,
    roles: Mapping[str, Mapping[str, Any]],
    edges: Sequence[str] = (),
    wires: Sequence[str] = (),
    *,
    mlps_run: bool | None = None,
    chosen_on: Sequence[str] = (),
) -> Circuit:
    """Make a circuit from what a circuit file holds.

    Args:
        name: What reports call it.
        roles: Each role's `heads`, `mlps`, `position`, `everywhere` and `copies`.
        edges: Arrows between roles or members.
        wires: Edges of the model's whole graph, if the circuit is to be tested as those.
        mlps_run: Whether causal tests leave all MLPs alone. By default they do if none is listed.
        chosen_on: Digests of the prompts that chose the circuit.

    Returns:
        The circuit, with a note for each arrow of which only some pairs run forward.

    Example:
        >>> make_circuit("mine", {"a": {"heads": ["8.6"]}, "b": {"mlps": [9]}}, ["a -> b"]).edges
        ((0, 1),)
    """
    if not isinstance(roles, Mapping) or not roles:
        raise InputError('There are no roles: add [roles.NAME] with heads = ["9.9"] below it.')
    members = [member for role, fields in roles.items() for member in _role(tidy(role), fields)]
    members.sort(key=lambda member: not member.is_head)
    if len(members) > MOST_MEMBERS:
        raise InputError(
            f"{len(members):,} members are over the limit of {MOST_MEMBERS:,}: test a part."
        )
    named: dict[str, list[int]] = defaultdict(list)
    for i, member in enumerate(members):
        if named[str(member).casefold()] and member in members[:i]:
            raise InputError(f"{member} is listed twice: give it one role.")
        for spelling in (member.name, str(member).casefold()):
            named[spelling].append(i)
    found: dict[tuple[int, int], None] = {}
    notes, edges = [], list(dict.fromkeys(texts(edges, "edges")))
    for edge in edges:
        _check_edges(max(len(edges), len(found)))
        if len(ends := re.split("->|→", edge)) != 2:
            raise InputError(f"The edge {quote(edge)} needs one arrow, as in '4.11 -> induction'.")
        senders, receivers = (_endpoint(end.strip(), members, named) for end in ends)
        _check_edges(len(senders) * len(receivers) // 4)
        pairs = list(product(senders, receivers))
        forward = [(a, b) for a, b in pairs if members[a].site.stage < members[b].site.stage]
        if not forward:
            raise InputError(
                f"The edge {quote(edge)} runs backward or within a layer: put first the site that "
                "the model computes first."
            )
        if len(forward) < len(pairs):
            notes.append(
                f"{edge}: {len(forward)} of its {len(pairs)} pairs run forward and are edges."
            )
        found.update(dict.fromkeys(forward))
    _check_edges(len(found))
    wires, seen = _wires(wires, members), tuple(texts(chosen_on, "chosen_on"))
    only_heads = members[-1].is_head and not wires
    if not isinstance(mlps_run, bool | None) or (mlps_run and not only_heads):
        raise InputError("mlps_run must be false or, in a circuit of heads alone, true.")
    mlps_run = only_heads if mlps_run is None else mlps_run
    return Circuit(name, tuple(members), tuple(found), tuple(notes), wires, mlps_run, seen)


def _check_edges(count: int) -> None:
    if count > MOST_EDGES:
        raise InputError(f"The edges are over the limit of {MOST_EDGES:,}: test a part.")


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _wires(wires: Sequence[str], members: Sequence[Member]) -> tuple[str, ...]:
    known = {"input", "logits", *(node_name(member.site) for member in members)}
    names = tuple(dict.fromkeys("".join(wire.split()) for wire in texts(wires, "wires")))
    for wire in names:
        try:
            strangers = set(edge_ends(wire)[:2]) - known
        except ValueError as error:
            raise InputError(str(error)) from None
        if strangers:
            raise InputError(f"The wire {wire} touches {min(strangers)}: give that node a role.")
    return names


def _role(role: str, fields: Any) -> Iterator[Member]:
    what = f"The role {quote(role)}"
    if isinstance(fields, Mapping) and (lost := {"edges", "wires"} & {*map(key, fields)}):
        raise InputError(
            f"{what} holds {min(lost)}: move them to the top of the file, above any [table]."
        )
    fields = with_keys(fields, ("heads", "mlps", "position", "copies", "everywhere"), what)
    heads, mlps = (texts(fields.get(kind, []), f"{what}: {kind}") for kind in ("heads", "mlps"))
    if not (heads or mlps):
        raise InputError(f'{what} is empty: give it heads = ["9.9"] or mlps = [8].')
    for flag in ("copies", "everywhere"):
        if not isinstance(fields.setdefault(flag, False), bool):
            raise InputError(f"{what}: {flag} must be true or false, without quotes.")
    place, everywhere = _position(fields.get("position", "end")), fields["everywhere"]
    if place == ("all", 0):
        place, everywhere = ("end", 0), True
    for text in heads:
        if not (head := _HEAD.fullmatch(text)):
            raise InputError(
                f'{what} has the unknown head {quote(text)}: write LAYER.HEAD, as "9.9".'
            )
        yield Member(
            Site.head(int(head[1]), int(head[2])), *place, role, fields["copies"], everywhere
        )
    for text in mlps:
        if not (mlp := _MLP.fullmatch(text)):
            raise InputError(f"{what} has the unknown MLP {quote(text)}: write its layer, as 8.")
        yield Member(Site.mlp(int(mlp[1])), *place, role, False, everywhere)


def _position(text: Any) -> tuple[str, int]:
    if not (isinstance(text, str) and (match := _POSITION.fullmatch(tidy(text)))):
        raise InputError(f'Unknown position {quote(str(text))}: write a name, as "end" or "S1+1".')
    return match[1], int("".join((match[2] or "0").split()))


def _endpoint(text: str, members: Sequence[Member], named: Mapping[str, list[int]]) -> list[int]:
    """The members of a role, or those of one head or MLP, at one position if it has an @."""
    in_role = [i for i, member in enumerate(members) if member.role == text]
    if not (found := in_role or named.get("".join(text.split()).casefold())):
        roles = ", ".join(dict.fromkeys(member.role for member in members))
        raise InputError(
            f"An edge names {quote(text)}, which is not in the circuit: use a role ({roles}) or "
            f"one of their sites, such as {members[0].name}."
        )
    return found
