"""What a researcher would write for the lens's four costly steps, with each library at its best."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from scipy.linalg import subspace_angles

from frontend_torch.passes.anatomy import parts
from frontend_torch.passes.hooks import inference


def pushed_logits(model, tokens, places, prompt, push):
    """One prompt's last logits, once for each row of `push`, which is added at the places."""

    def add(place, module, args, output):
        at = torch.tensor([places[place][1][prompt]], device=output.device)
        return output.index_add(1, at, push[:, place, None].to(output))

    with inference(model), torch.set_grad_enabled(push.requires_grad), ExitStack() as stack:
        for i, (site, _) in enumerate(places):
            module = parts(model, site.block).output
            stack.enter_context(module.register_forward_hook(partial(add, i)))
        ids = torch.tensor(tokens[prompt], device=model.device).expand(len(push), -1)
        return model.hf(ids, use_cache=False, logits_to_keep=1).logits[:, 0].float()


def autograd_factors(model, tokens, places, draws, seed, tuned):
    """Each prompt's gradients of log p(y), with y drawn from the model, from one forward pass.

    `tuned` differentiates each distinct y once, and all of them in one batched backward pass.
    """
    generator, factors = torch.Generator(model.device).manual_seed(seed), []
    for prompt in range(len(tokens)):
        push = torch.zeros(1, len(places), model.width, device=model.device, requires_grad=True)
        log_p = pushed_logits(model, tokens, places, prompt, push)[0].log_softmax(0)
        drawn = torch.multinomial(log_p.exp(), draws, replacement=True, generator=generator)
        if tuned:
            drawn, counts = drawn.unique(return_counts=True)
            weights = counts.sqrt().diag()
            rows = torch.autograd.grad(log_p[drawn], push, weights, is_grads_batched=True)[0]
        else:
            rows = torch.stack(
                [torch.autograd.grad(log_p[y], push, retain_graph=True)[0] for y in drawn]
            )
        factors.append(rows.flatten(1) / draws**0.5)
    return factors


def pot_loop(x, orders):
    import ot

    halves = (np.split(order, 2) for order in orders)
    return [ot.emd2([], [], ot.dist(x[a], x[b], metric="euclidean")) for a, b in halves]


def pot_shared_costs(x, orders, threads=False):
    import ot

    costs = ot.dist(x, x, metric="euclidean")
    with ThreadPoolExecutor(os.cpu_count() if threads else 1) as pool:
        halves = (np.split(order, 2) for order in orders)
        return list(pool.map(lambda rows: ot.emd2([], [], costs[np.ix_(*rows)]), halves))


def dgh_upper(dx, dy, seed, **options):
    import dgh

    return dgh.upper(dx, dy, rnd=np.random.default_rng(seed), **options)


def scipy_angles(u, v):
    return [subspace_angles(a, b)[::-1] for a, b in zip(u, v, strict=True)]


def scipy_permuted_angles(x, classes, orders, gram):
    """Refit two classes' top axes for each order: by SVD, or from one Gram matrix."""
    from scipy.linalg import eigh, svd

    products = x @ x.T

    def axis(rows):
        if not gram:
            return svd(x[rows].T, full_matrices=False, check_finite=False)[0][:, :1]
        top = [rows.sum() - 1] * 2
        return x[rows].T @ eigh(products[np.ix_(rows, rows)], subset_by_index=top)[1]

    return [subspace_angles(*(axis(classes[order] == c) for c in (0, 1)))[0] for order in orders]
