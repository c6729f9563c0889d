"""Try each fast route against a plain pass, on the model in hand. One that differs is not used."""

from collections.abc import Callable
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from frontend_torch.model import Model
from frontend_torch.passes.batching import out_of_memory
from frontend_torch.passes.hooks import (
    States,
    at_layer,
    inference,
    on_input,
    recorder,
    run,
    starting_at,
    stop,
)
from frontend_torch.passes.prefixes import Prefix, Stored, following
from frontend_torch.passes.trimming import head_at, head_for, trimmed

Logits = Float[Tensor, "rows time vocab"]

TRIAL_IDS = ((3, 14, 5, 9, 26, 7, 11, 4), (21, 6, 18, 13, 8, 27, 10, 15))
READ = (2, 6)
SHORT = 64


def can_start_at(model: Model, layer: int) -> bool:
    """Whether the blocks from `layer` on need nothing from those below but the residual stream."""

    def fast(ids: Tensor) -> Logits:
        seen: list[States] = []
        with at_layer(model, layer, recorder(seen)), at_layer(model, layer, stop):
            run(model, ids)
        # Another pass comes between, so that what blocks hand on by other ways is out of date.
        settle(model)
        with starting_at(model, layer, seen[0]):
            return run(model, ids)

    return layer == 0 or _agrees(model, ("start", layer), fast)


def can_share(model: Model) -> bool:
    """Whether later tokens can attend to stored keys and values of earlier ones."""

    def fast(ids: Tensor) -> Logits:
        stored: Stored = {}
        with at_layer(model, model.n_layers, stop):
            run(model, ids.flip(0), **following(model, None, stored))
        prefix = Prefix(stored, torch.tensor([1, 0]), 5)
        return run(model, ids[:, 5:], **following(model, prefix))

    return _agrees(model, "share", fast, lambda logits: logits[:, 5:])


def can_pick(model: Model) -> bool:
    """Whether the head can be given some positions only."""

    def fast(ids: Tensor) -> Logits:
        with head_at(model, torch.tensor([READ] * len(ids))):
            return run(model, ids)

    return _agrees(model, "pick", fast, lambda logits: logits[:, READ])


def can_narrow(model: Model) -> bool:
    """Whether the head can compute some tokens' logits only."""
    tokens = torch.arange(0, model.config.vocab_size, 7)[:64]

    def fast(ids: Tensor) -> Logits:
        with head_for(model, tokens):
            return run(model, ids)

    plain = type(model.hf.get_output_embeddings()) is nn.Linear
    return plain and _agrees(model, "narrow", fast, lambda logits: logits[..., tokens])


def can_trim(model: Model) -> bool:
    """Whether parts of the last block can run at the read positions only."""

    def fast(ids: Tensor) -> Logits:
        with trimmed(model, torch.tensor([READ] * len(ids))):
            return run(model, ids)[:, READ]

    return _agrees(model, "trim", fast, lambda logits: logits[:, READ])


def can_pad(model: Model, width: int) -> bool:
    """Whether a short text is unchanged by a neighbour, and by padding on the right to `width`.

    Some rotary tables change once a batch is longer than the model was trained on, so the answer
    is kept as the widest batch that passed and the narrowest that failed.
    """
    limits = model.known("padding", lambda: [0, torch.inf])
    if limits[0] < width < limits[1]:
        safe = model.known(("pad", width), partial(_tried, partial(_pads_safely, model, width)))
        limits[0 if safe else 1] = width
    return width <= limits[0]


def settle(model: Model) -> None:
    """Run a short text. Rotary tables that grew for a long one then return to their first state."""
    with at_layer(model, model.n_layers, stop):
        _tried(lambda: run(model, _trial_ids(model)[:1, :2]))


def _tried(trial: Callable[[], object]) -> bool:
    """A route that a model, or a user's hook on it, does not support can fail in any way."""
    try:
        return bool(trial())
    except Exception as error:
        if out_of_memory(error):
            raise
        return False


def _pads_safely(model: Model, width: int) -> bool:
    ids = _trial_ids(model)
    length = max(2, min(ids.shape[1], width - 1))

    def read(ids: Tensor) -> tuple[States, list[Tensor]]:
        """The last stream, and the tables of positions that the first block is given."""
        seen: list[States] = []
        tables: list[Tensor] = []

        def note(module: nn.Module, args: object, kwargs: dict[str, object]) -> None:
            if isinstance(given := kwargs.get("position_embeddings"), tuple):
                tables.extend(t.reshape(-1, *t.shape[-2:])[-1, :length] for t in given)

        top = partial(at_layer, model, model.n_layers)
        with on_input(model.blocks[0], note), top(recorder(seen)), top(stop):
            run(model, ids)
        return seen[0][-1, 1:length].float(), tables

    # A neighbour shows in a short batch, so a long one needs only the padded row.
    rows = ids if width <= SHORT else ids[1:]
    padded = torch.cat([rows[:, :length], rows[:, :1].expand(-1, max(0, width - length))], 1)
    with inference(model):
        (stream, tables), (alone, own_tables) = read(padded), read(ids[1:, :length])
    # In 16 bits another table can hide in the stream's rounding, but not in the table itself.
    same = all(torch.allclose(a, b, atol=0.01) for a, b in zip(tables, own_tables, strict=True))
    return same and close(model, stream, alone) and (width <= SHORT or can_pad(model, SHORT // 4))


def _agrees(
    model: Model,
    route: object,
    fast: Callable[[Tensor], Logits],
    part: Callable[[Logits], Logits] = lambda logits: logits,
) -> bool:
    def trial() -> bool:
        ids = _trial_ids(model)
        with inference(model):
            return close(model, fast(ids).float(), part(run(model, ids).float()))

    return model.known(route, partial(_tried, trial))


def _trial_ids(model: Model) -> Int[Tensor, "rows time"]:
    return torch.tensor(TRIAL_IDS, device=model.device) % model.config.vocab_size


def close(model: Model, fast: Tensor, plain: Tensor) -> bool:
    if fast.shape != plain.shape:
        return False
    spread = (plain - plain.mean(-1, keepdim=True)).norm()
    return bool((fast - plain).norm() <= (1e-4 if model.is_exact else 0.1) * spread)
