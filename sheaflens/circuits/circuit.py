"""A circuit: heads and MLPs at named positions, their roles, and the edges between them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from sheaflens.circuits.documents import Named, built_in, open_file
from sheaflens.data.documents import read_toml, texts, with_keys
from sheaflens.data.table import key, quote, tidy
from sheaflens.errors import InputError

MOST_SITES = 100
MOST_EDGES = 5_000  # more than can run forward between the sites
PUBLISHED = Path(__file__).parent / "published"

_HEAD = re.compile(r"(\d{1,4})\.(\d{1,4})")
_MLP = re.compile(r"(?:mlp ?)?(\d{1,4})", re.IGNORECASE)
_POSITION = re.compile(r"(\w+)\s*([+-]\s*\d{1,6})?")


@dataclass(frozen=True)
class Site:
    """A head, or the MLP if `head` is None, `offset` tokens after the token that `mark` names."""

    layer: int
    head: int | None
    mark: str = "end"
    offset: int = 0
    role: str = field(default="", compare=False)
    copies: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"{self.name}@{self.position}"

    @property
    def name(self) -> str:
        return f"mlp{self.layer}" if self.head is None else f"{self.layer}.{self.head}"

    @property
    def position(self) -> str:
        return f"{self.mark}{self.offset:+}" if self.offset else self.mark

    @property
    def stage(self) -> int:
        """A site can read only what earlier stages wrote."""
        return 2 * self.layer + (self.head is None)


@dataclass(frozen=True)
class Circuit:
    """Heads come first in `sites`, then MLPs. An edge is two indices into them."""

    name: str
    sites: tuple[Site, ...]
    edges: tuple[tuple[int, int], ...]
    notes: tuple[str, ...] = ()

    @property
    def heads(self) -> tuple[Site, ...]:
        return tuple(site for site in self.sites if site.head is not None)


def read_circuit(source: Named) -> Circuit:
    """Read a TOML file, or a circuit published for GPT-2 small: ioi, induction or greater-than."""
    name = built_in(source)
    file = open_file(PUBLISHED / f"{name}.toml" if name else source)
    document = read_toml(file)
    try:
        document = with_keys(document, ("edges", "roles"), "The circuit")
        return make_circuit(name or file.name, document.get("roles", {}), document.get("edges", []))
    except InputError as error:
        raise file.error(str(error)) from None


def make_circuit(
    name: str, roles: Mapping[str, Mapping[str, Any]], edges: Sequence[str] = ()
) -> Circuit:
    """From what a circuit file holds: `{"mover": {"heads": ["9.9"]}}` and `["8.6 -> mover"]`."""
    if not isinstance(roles, Mapping) or not roles:
        raise InputError('There are no roles: add [roles.NAME] with heads = ["9.9"] below it.')
    sites = [site for role, fields in roles.items() for site in _role(tidy(role), fields)]
    sites.sort(key=lambda site: site.head is None)
    if len(sites) > MOST_SITES:
        raise InputError(f"{len(sites)} sites are over the limit of {MOST_SITES}: test a part.")
    for i, site in enumerate(sites):
        if site in sites[:i]:
            raise InputError(f"{site} is listed twice: give it one role.")
    found, notes = [], []
    if len(edges := list(dict.fromkeys(texts(edges, "edges")))) > MOST_EDGES:
        raise InputError(f"{len(edges):,} edges are over the limit of {MOST_EDGES:,}: test a part.")
    for edge in edges:
        if len(ends := re.split("->|→", edge)) != 2:
            raise InputError(f"The edge {quote(edge)} needs one arrow, as in '4.11 -> induction'.")
        pairs = list(product(*(_endpoint(end.strip(), sites) for end in ends)))
        forward = [(a, b) for a, b in pairs if sites[a].stage < sites[b].stage]
        if not forward:
            raise InputError(
                f"The edge {quote(edge)} runs backward or within a layer: put first the site that "
                "the model computes first."
            )
        if len(forward) < len(pairs):
            notes.append(
                f"{edge}: {len(forward)} of its {len(pairs)} pairs run forward and are edges."
            )
        found += forward
    return Circuit(name, tuple(sites), tuple(dict.fromkeys(found)), tuple(notes))


def _role(role: str, fields: Any) -> Iterator[Site]:
    what = f"The role {quote(role)}"
    if isinstance(fields, Mapping) and "edges" in map(key, fields):
        raise InputError(
            f"{what} holds edges: move them to the top of the file, above any [table]."
        )
    fields = with_keys(fields, ("heads", "mlps", "position", "copies"), what)
    heads, mlps = (texts(fields.get(kind, []), f"{what}: {kind}") for kind in ("heads", "mlps"))
    if not (heads or mlps):
        raise InputError(f'{what} is empty: give it heads = ["9.9"] or mlps = [8].')
    if not isinstance(copies := fields.get("copies", False), bool):
        raise InputError(f"{what}: copies must be true or false, without quotes.")
    place = _position(fields.get("position", "end"))
    for text in heads:
        if not (head := _HEAD.fullmatch(text)):
            raise InputError(
                f'{what} has the unknown head {quote(text)}: write LAYER.HEAD, as "9.9".'
            )
        yield Site(int(head[1]), int(head[2]), *place, role, copies)
    for text in mlps:
        if not (mlp := _MLP.fullmatch(text)):
            raise InputError(f"{what} has the unknown MLP {quote(text)}: write its layer, as 8.")
        yield Site(int(mlp[1]), None, *place, role)


def _position(text: Any) -> tuple[str, int]:
    if not (isinstance(text, str) and (match := _POSITION.fullmatch(tidy(text)))):
        raise InputError(f'Unknown position {quote(str(text))}: write a name, as "end" or "S1+1".')
    return match[1], int("".join((match[2] or "0").split()))


def _endpoint(text: str, sites: Sequence[Site]) -> list[int]:
    """The sites of a role, or those of one head or MLP, at one position if it has an @."""
    spelled = "".join(text.split()).casefold()
    found = [i for i, site in enumerate(sites) if site.role == text] or [
        i for i, site in enumerate(sites) if spelled in (site.name, str(site).casefold())
    ]
    if not found:
        roles = ", ".join(dict.fromkeys(site.role for site in sites))
        raise InputError(
            f"An edge names {quote(text)}, which is not in the circuit: use a role ({roles}) or "
            f"one of their sites, such as {sites[0].name}."
        )
    return found
