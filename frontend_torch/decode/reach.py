"""Which tokens an edit reaches while a text grows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Literal, get_args

from jaxtyping import Bool, Int
from torch import Tensor

from frontend_torch.capture import SINK_FACTOR, token_norms
from frontend_torch.edits import Edits
from frontend_torch.model import Model
from frontend_torch.passes.hooks import States
from frontend_torch.passes.taps import at_site, site_width
from frontend_torch.sites import Site

Positions = Literal["both", "prompt", "continuation"]

# Each token's position, counted from its text's first token, and whether it is in the prompt.
Places = tuple[Int[Tensor, "#rows time"], Bool[Tensor, " time"]]


@dataclass(frozen=True)
class Reach:
    """A site, and the tokens that are edited there.

    With `skip_sinks`, a text's first token is left alone, and so is any whose residual stream is
    above 10× `token_norm`. That norm is fixed beforehand because a growing text's own median would
    change from step to step, and decoding with and without a cache would differ. Other kinds of
    site ignore it, since their norms vary that much in ordinary use.
    """

    site: Site
    positions: Positions = "both"
    skip_sinks: bool = True
    token_norm: float | None = None

    def __post_init__(self) -> None:
        if self.positions not in get_args(Positions):
            raise ValueError(
                f"Unknown positions {self.positions!r}: use {', '.join(get_args(Positions))}."
            )

    def edit(
        self,
        edits: Edits,
        states: States,
        position: Int[Tensor, "#rows time"],
        in_prompt: Bool[Tensor, " time"],
    ) -> States:
        """Edit rows that are laid out edit by edit. Padding has negative positions."""
        if states.ndim != 3:
            raise ValueError(
                f"This model has several streams a token at {self.site.words}: steer another model."
            )
        where = (position.to(states.device) >= int(self.skip_sinks)).expand(states.shape[:2])
        if self.positions != "both":
            where = where & (in_prompt.to(states.device) == (self.positions == "prompt"))
        if self.skip_sinks and self.token_norm is not None and self.site.kind == "residual":
            where = where & (token_norms(states) <= SINK_FACTOR * self.token_norm)
        shape = (len(edits), -1)
        return edits.apply(states.unflatten(0, shape), where.unflatten(0, shape)).flatten(0, 1)


# Edits that act together: edit i of the whole is edit i at each reach, in this order.
Steering = Mapping[Reach, Edits]


def count_edits(steering: Steering) -> int:
    """With no reach there is one edit, which does nothing."""
    counts = {len(edits) for edits in steering.values()}
    if len(counts) > 1:
        raise ValueError(f"The sites have {sorted(counts)} edits: give each the same number.")
    return max(counts, default=1)


def check_steering(model: Model, steering: Steering, n_texts: int) -> None:
    for reach, edits in steering.items():
        _, texts, given = edits.shift.shape
        if (width := site_width(model, reach.site)) != given:
            raise ValueError(f"An edit has width {given}, but {reach.site.words} has {width}.")
        if texts not in (1, n_texts):
            raise ValueError(f"An edit has {texts} vectors for {n_texts} prompts: give one each.")


def lowest_block(model: Model, steering: Steering) -> int:
    """The stream after this many blocks is the same under every edit."""
    return min((reach.site.block for reach in steering), default=model.n_layers)


@contextmanager
def editing(model: Model, steering: Steering, places: Callable[[States], Places]) -> Iterator[None]:
    """Edit this thread's passes. `places` says which tokens a pass holds."""

    def edit(reach: Reach, states: States) -> States:
        return reach.edit(steering[reach], states, *places(states))

    with ExitStack() as stack:
        for reach in steering:
            stack.enter_context(at_site(model, reach.site, partial(edit, reach)))
        yield


def by_row(steering: Steering, n_texts: int) -> Steering:
    """One edit for each row, where rows run through the texts under each edit in turn."""

    def spread(edits: Edits) -> Edits:
        shift = edits.shift.expand(-1, n_texts, -1).flatten(0, 1)[:, None]
        rest = replace(edits, shift=edits.shift[:, :0])
        return replace(_mapped(rest, lambda x: x.repeat_interleave(n_texts, 0)), shift=shift)

    return {reach: spread(edits) for reach, edits in steering.items()}


def of_rows(steering: Steering, rows: slice | Int[Tensor, " rows"]) -> Steering:
    return {reach: _mapped(edits, lambda x: x[rows]) for reach, edits in steering.items()}


def _mapped(edits: Edits, change: Callable[[Tensor], Tensor]) -> Edits:
    tensors = {field.name: getattr(edits, field.name) for field in fields(edits)}
    return Edits(**{name: change(x) for name, x in tensors.items() if x is not None})
