"""The one hook that reads and edits a site, and how wide each site is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from frontend_torch.model import Model
from frontend_torch.passes.anatomy import head_shape, parts
from frontend_torch.passes.hooks import Change, States, after, at_layer, before, on_output
from frontend_torch.sites import Site


def as_site(model: Model, place: Site | int | None) -> Site:
    """Check a site. A number is that layer of the residual stream, and None the default layer."""
    if not isinstance(place, Site):
        return Site.residual(model.layer(place))
    site_width(model, place)
    return place


def site_width(model: Model, site: Site) -> int:
    """How many numbers a token has at the site. A site that the model lacks is refused."""
    if site.kind == "residual":
        model.layer(site.block)
        return model.width
    if site.block >= model.n_layers:
        raise ValueError(
            f"{model.name} lacks {site.words}: it has blocks 0 to {model.n_layers - 1}."
        )
    (count, size), block = head_shape(model), parts(model, site.block)
    if (site.index or 0) >= count:
        raise ValueError(f"{model.name} lacks {site.words}: it has heads 0 to {count - 1}.")
    if site.kind == "neurons" and block.down is None:
        raise ValueError(
            f"Block {site.block} of {model.name} has no one layer of neurons, as in a mixture of "
            f"experts: use mlp.{site.block}."
        )
    widths = {"head": size, "heads": count * size, "neurons": block.n_neurons}
    return widths.get(site.kind, model.width)


@contextmanager
def at_site(model: Model, site: Site, change: Change) -> Iterator[None]:
    """Pass the site's activations, as (rows, time, width), through `change`."""
    site_width(model, site)
    if site.kind == "residual":
        with at_layer(model, site.block, change):
            yield
        return
    block, size, shape = parts(model, site.block), head_shape(model)[1], [0, 0]
    own = slice((site.index or 0) * size, ((site.index or 0) + 1) * size)

    def note_shape(states: States) -> States:
        shape[:] = states.shape[:2]
        return states

    def by_token(x: Tensor) -> Tensor:
        """Some MLPs see one long row of tokens."""
        return change(x.reshape(*shape, x.shape[-1])).reshape(x.shape)

    def one_head(z: Tensor) -> Tensor:
        return torch.cat([z[..., : own.start], by_token(z[..., own]), z[..., own.stop :]], -1)

    def one_write(module: nn.Module, args: Any, kwargs: Any, output: Tensor) -> Tensor:
        # The module itself does the product, so packed weights and adapters are included.
        alone = torch.zeros_like(args[0])
        bias = module.forward(alone[..., :1, :].clone())
        alone[..., own] = args[0][..., own]
        written = module.forward(alone) - bias
        return output + (by_token(written) - written)

    if site.kind == "head_write":
        hook = on_output(block.output, one_write)
    elif site.kind in ("attention", "mlp"):
        hook = after(block.writer if site.kind == "attention" else block.mlp, by_token)
    elif site.kind == "neurons" and block.down is not None:
        hook = before(block.down, by_token)
    else:
        hook = before(block.output, one_head if site.kind == "head" else by_token)
    with hook, before(model.blocks[site.block], note_shape):
        yield
