"""Choose the fastest way of decoding that matches plain passes on the model in hand."""

from dataclasses import dataclass
from functools import partial

import torch

from frontend_torch.decode.agreement import agree, trial_texts
from frontend_torch.decode.fixed import FixedRows
from frontend_torch.decode.graphs import has_foreign_hooks
from frontend_torch.decode.prefill import SharingRows
from frontend_torch.decode.reach import Reach, Steering, editing, lowest_block, of_rows
from frontend_torch.decode.rows import CachedRows, Job, Rows
from frontend_torch.edits import Edits
from frontend_torch.model import Model
from frontend_torch.passes.batching import out_of_memory
from frontend_torch.passes.hooks import inference, run
from frontend_torch.passes.routes import settle
from frontend_torch.passes.taps import site_width
from frontend_torch.sites import Site
from frontend_torch.texts.tokens import Tokens


@dataclass(frozen=True)
class Route:
    """A way of decoding. Unless `padded`, only prompts of one length share a batch."""

    name: str
    words: str
    rows: type[Rows]
    padded: bool = False
    batched: bool = True

    @property
    def cached(self) -> bool:
        return self.rows is not Rows


GRAPH = Route("graph", "in padded batches, each step replayed as a graph", FixedRows, padded=True)
SHARED = Route("shared", "in padded batches that share their starts", SharingRows, padded=True)
PLAIN = Route("plain", "one text at a time, with no cache", Rows, batched=False)
ROUTES = (
    GRAPH,
    SHARED,
    Route("padded", "in padded batches, with the model's own cache", CachedRows, padded=True),
    Route("unpadded", "in batches of one length, with the model's own cache", CachedRows),
    Route("single", "one text at a time, with the model's own cache", CachedRows, batched=False),
    Route("uncached", "in batches of one length, with no cache", Rows),
    PLAIN,
)

# On a CPU the host is the device, and attending to unwritten columns only costs time.
GRAPH_DEVICES = ("cuda",)
LEAST_GRAPH_STEPS = 8

TRIAL_STEPS = 3  # so many of a trial text's last tokens are given one at a time


def decoding_route(model: Model, steering: Steering | None = None, steps: int = 50) -> Route:
    """The fastest route that gives the logits of plain passes. The last route is those passes.

    Args:
        model: Each trial runs once, until its modules or hooks change.
        steering: The sites to be edited, the lowest of each kind being tried. The default is the
            default layer.
        steps: How many tokens are to be generated. A few do not repay a graph.

    Returns:
        The route, whose `words` describe it.
    """
    given = [reach.site for reach in steering or ()] or [Site.residual(model.layer(None))]
    lowest = {site.kind: site for site in sorted(given, key=lambda site: site.stage, reverse=True)}
    sites = tuple(lowest.values())
    graphs = model.device.type in GRAPH_DEVICES and steps >= LEAST_GRAPH_STEPS
    with inference(model):
        for route in ROUTES[:-1]:
            if route is GRAPH and (not graphs or has_foreign_hooks(model)):
                continue
            if model.known((route, sites), partial(_works, model, route, sites)):
                return route
    return PLAIN


def _works(model: Model, route: Route, sites: tuple[Site, ...]) -> bool:
    long, short = trial_texts(model)
    texts = [long, short] if route.padded else [long[: len(short)], short]
    steering = {Reach(site): _trial_edits(model, site) for site in sites}
    try:
        settle(model)
        if route.batched:
            return _matches(model, route, texts, steering)
        return all(_matches(model, route, [t], of_rows(steering, slice(1))) for t in (long, short))
    except Exception as error:  # a route that a model does not support fails in any way
        if out_of_memory(error):
            raise
        return False


def _trial_edits(model: Model, site: Site) -> Edits:
    """Two edits that shrink different features, which suits activations of any scale."""
    features = torch.arange(site_width(model, site))
    gates = torch.stack([features % 2 == 0, features % 3 == 1]) / 4
    return Edits.patches(gates).to(model.device)


def _matches(model: Model, route: Route, texts: list[Tokens], steering: Steering) -> bool:
    """Force each text's last tokens, drop a row on the way, and compare with each row alone."""
    prompts = [text[:-TRIAL_STEPS] for text in texts]
    job = Job(prompts, steering, TRIAL_STEPS, lowest_block(model, steering), trial=True)
    rows = route.rows(model, job)
    forced = torch.tensor([text[-TRIAL_STEPS:] for text in texts], device=model.device)
    found = [[logits] for logits in rows.start()]
    for step in range(TRIAL_STEPS):
        if step == 1 and len(rows) > 1:
            rows.keep(rows.live.roll(1)[:-1])
        logits = rows.step(forced[rows.live % len(texts), step]).clone()
        for row, after in zip(rows.live.tolist(), logits, strict=True):
            found[row].append(after)
    for row in rows.live.tolist():
        edit, text = divmod(row, len(texts))
        plain = _plain_logits(model, texts[text], of_rows(steering, slice(edit, edit + 1)))
        if not agree(model, torch.stack(found[row]), plain[-TRIAL_STEPS - 1 :]):
            return False
    return True


def _plain_logits(model: Model, text: Tokens, steering: Steering) -> torch.Tensor:
    columns = torch.arange(len(text), device=model.device)
    places = columns[None], columns < len(text) - TRIAL_STEPS
    with editing(model, steering, lambda _: places):
        return run(model, torch.tensor([text], device=model.device))[0]
