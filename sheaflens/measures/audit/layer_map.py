"""Where else the behaviour passes: a map of layers by positions. It tests nothing."""

from dataclasses import replace

import numpy as np
from jaxtyping import Array, Float

from frontend_torch import Site, site_width
from sheaflens.errors import InputError
from sheaflens.results.details.audit import LayerMap
from sheaflens.running.tasks import BoundTask, Position
from sheaflens.running.tasks.placing import Placed, effects, place, shares

MAP_PROMPTS = 16
MOST_LAYERS = 13
MOST_POSITIONS = 5
STREAM_WIDE = ("residual", "attention", "mlp", "head_write")


def layer_map(placed: Placed, basis: Float[Array, "d m"]) -> LayerMap:
    """The whole site's share in each cell and, in the stream's space, the direction's."""
    bound = placed.bound.take(range(min(MAP_PROMPTS, len(placed.bound))))
    sites, positions = _sites(placed), _positions(bound, placed.position)
    cells, both = place(bound, sites, positions), placed.site.kind in STREAM_WIDE
    jobs = [cell.whole(basis[None] if both else None) for cell in cells]
    found = np.array([shares(bound, one) for one in effects(bound, jobs, "Mapping layers")])
    grids = [tuple(map(tuple, g.reshape(len(sites), -1).tolist())) for g in found.T]
    names = tuple(map(str, sites)), tuple(map(str, positions))
    return LayerMap(*names, grids[0], grids[1] if both else None, len(bound))


def _sites(placed: Placed) -> list[Site]:
    model, site = placed.bound.model, placed.site
    last = model.n_layers - (site.kind != "residual")
    step, sites = -(-(last + 1) // MOST_LAYERS), []
    for block in range(site.block % step, last + 1, step):
        try:
            site_width(model, other := replace(site, block=block))
        except ValueError:  # a block of another kind, in a hybrid model
            continue
        sites.append(other)
    return sites


def _positions(bound: BoundTask, own: Position) -> list[Position]:
    """The audited position, the marks, and the tokens where a behaviour usually passes."""
    found: dict[tuple[int, ...], Position] = {}
    for position in (own, "end", *bound.task.prompts[0].marks, "changed", "changed+1", -2):
        try:
            found.setdefault(tuple(sum(at) for at in bound.columns(position)), position)
        except InputError:  # some prompt lacks it
            continue
    return [found[columns] for columns in sorted(list(found)[:MOST_POSITIONS], key=sum)]
