"""The geometry lens against per-prompt autograd, POT, dgh and SciPy."""

from functools import partial

import jax
import numpy as np
import torch
from scipy.spatial.distance import cdist

from bench import lens_peers as peers
from bench.harness import OURS, Contender, Row, arguments, compare, report
from core_jax import gromov_hausdorff
from core_jax.lens.angles import permuted_angles, principal_angles
from core_jax.lens.wasserstein import split_distances
from frontend_torch import load_model
from frontend_torch.lens.writes import record_writes
from frontend_torch.texts.spans import continuation
from sheaflens.circuits import generate_task, read_circuit
from sheaflens.studies.lens.binding import place

PROMPTS, PASSES, DIRECTIONS = 24, 4, 8


def fisher(seed: int) -> list[Row]:
    """Error: RMS relative error of each prompt's δᵀFδ, against central differences."""
    model = load_model()
    model.hf.requires_grad_(False)
    task = generate_task("ioi", partial(continuation, model), 40, seed)
    bound = place(model, read_circuit("ioi"), task)
    tokens = bound.tokens[:PROMPTS]
    places = [(site, columns[:PROMPTS]) for site, columns in dict.fromkeys(bound.places)]
    shape, generator = (DIRECTIONS, len(places), model.width), torch.Generator().manual_seed(seed)
    steps = 0.01 * torch.randn(shape, generator=generator).to(model.device)
    exact, kurtosis = [], []
    for prompt in range(PROMPTS):
        push = torch.cat([steps, -steps])
        up, down = peers.pushed_logits(model, tokens, places, prompt, push).double().chunk(2)
        p, slopes = ((up + down) / 2).softmax(1), (up - down) / 2
        squares = (slopes - (p * slopes).sum(1, keepdim=True)) ** 2
        exact.append((p * squares).sum(1))
        kurtosis.append((p * squares**2).sum(1) / exact[-1] ** 2)

    def error(factors):
        forms = torch.stack([(g @ steps.flatten(1).T).square().sum(0) for g in factors])
        return (forms / torch.stack(exact) - 1).square().mean().sqrt()

    def ours():
        return record_writes(model, tokens, places, PASSES, seed).gradients.flatten(2)

    def loop(draws, tuned):
        run = partial(
            peers.autograd_factors, model, places=places, draws=draws, seed=seed, tuned=tuned
        )
        return Contender(partial(run, tokens), warm_up=partial(run, tokens[:1]))

    # The mean of k drawn tokens has the relative variance (kurtosis − 1) / k.
    enough = round(float((torch.stack(kurtosis).mean() - 1) / error(ours()) ** 2))
    contenders = {
        OURS: ours,
        f"autograd loop, {PASSES} draws": loop(PASSES, False),
        f"autograd loop, {enough} draws (equal error)": loop(enough, False),
        "the same, distinct draws batched": loop(enough, True),
    }
    return compare(f"Fisher, GPT-2 IOI, {PROMPTS} prompts", contenders, error, repeats=1)


def cloud(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Points with a decaying spectrum and a shared mean, as activations have."""
    return (rng.normal(size=(n, d)) / np.arange(1, d + 1) ** 0.5 + 0.3).astype(np.float32)


def transport(seed: int) -> list[Row]:
    """Error: the largest relative difference from POT on float64 costs."""
    rng = np.random.default_rng(seed)
    x, orders = cloud(rng, 400, 768), np.stack([rng.permutation(400) for _ in range(50)])
    exact = np.array(peers.pot_shared_costs(x.astype(float), orders))
    contenders = {
        OURS: partial(split_distances, x, orders),
        "POT loop": partial(peers.pot_loop, x, orders),
        "POT loop, costs shared": partial(peers.pot_shared_costs, x, orders),
        "POT, costs shared, threads": partial(peers.pot_shared_costs, x, orders, threads=True),
    }
    return compare("50 W₁, 200 + 200 × 768", contenders, lambda w: np.abs(w / exact - 1).max(), 7)


def gromov(seed: int) -> list[Row]:
    """Error: the upper bound at unit diameter, so less is tighter. No pairing is given away."""
    rng, rows = np.random.default_rng(seed), []
    x = cloud(rng, 200, 64)
    cases = {
        "noisy copy, 200 × 64": (x, rng.permutation(x + 0.3 * cloud(rng, 200, 64))),
        "unrelated, 150 × 3 and 120 × 2": (cloud(rng, 150, 3), cloud(rng, 120, 2)),
    }
    for case, points in cases.items():
        dx, dy = (d / d.max() for d in (cdist(p, p) for p in points))
        dgh = partial(peers.dgh_upper, dx, dy, seed)
        warm_up = partial(dgh, c=10, iter_budget=1)
        contenders = {
            OURS: lambda dx=dx, dy=dy: gromov_hausdorff(dx, dy, key=jax.random.key(seed)).upper,
            "dgh, defaults": Contender(dgh, warm_up=warm_up),
            "dgh, c = 1e8, 100 steps": Contender(partial(dgh, c=1e8), warm_up=warm_up),
            "dgh, c = 1e8, 10 steps": Contender(
                partial(dgh, c=1e8, iter_budget=10), warm_up=warm_up
            ),
        }
        rows += compare(f"GH, {case}", contenders, float, repeats=1)
    return rows


def angles(seed: int) -> list[Row]:
    """Error: the largest difference from SciPy in float64, in radians."""
    rng, rows = np.random.default_rng(seed), []
    for rank in (1, 4):
        u, v = rng.normal(size=(2, 999, 768, rank)).astype(np.float32)
        exact = np.array(peers.scipy_angles(u.astype(float), v.astype(float)))
        contenders = {
            OURS: partial(principal_angles, u, v),
            "SciPy loop": partial(peers.scipy_angles, u, v),
        }
        rows += compare(f"999 random angles, 768 × {rank}", contenders, partial(gap, exact), 5)
    x, classes = cloud(rng, 400, 1664), np.arange(400) % 2
    orders = np.stack([rng.permutation(200) for _ in range(199)])
    loop = partial(peers.scipy_permuted_angles, classes=classes[:200], orders=orders)
    contenders = {
        OURS: partial(permuted_angles, x, np.eye(2, dtype=np.float32)[classes], orders),
        "SciPy loop": Contender(partial(loop, x[:200], orders=orders[:20], gram=False), 20 / 199),
        "SciPy loop, Gram shared": partial(loop, x[:200], gram=True),
    }
    exact = np.array(loop(x[:200].astype(float), gram=True))
    return rows + compare("199 label permutations, 200 × 1664", contenders, partial(gap, exact), 3)


def gap(exact: np.ndarray, found) -> float:
    return np.abs(np.asarray(found) - exact[: len(found)]).max()


CASES = {case.__name__: case for case in (fisher, transport, gromov, angles)}


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=CASES, nargs="+", default=list(CASES))
    args = parser.parse_args(argv)
    report([row for name in args.only for row in CASES[name](args.seed)], "error", args.json)


if __name__ == "__main__":
    main()
