"""A whole audit at the last token, against the same interchanges by hooks and in two libraries."""

from functools import partial

import numpy as np
import torch

import sheaflens as sl
from bench import harness, libraries, models
from frontend_torch.texts.tokens import pad
from sheaflens.running.tasks import bind
from sheaflens.studies.audit import audit
from sheaflens.studies.audit.inputs import as_task

FAMILIES = 3  # of matched controls


def _batches(bound, size):
    """Prompts and twins of like length, their last columns, and their two answers' ids."""
    rows = sorted(bound.encoded, key=lambda row: len(row.prompt.tokens))
    for start in range(0, len(rows), size):
        some = rows[start : start + size]
        sides = [pad([row[side].tokens for row in some], bound.model.device) for side in (0, 1)]
        answers = torch.tensor([[row.right[0][0], row.wrong[0][0]] for row in some])
        yield [(ids, real.sum(1) - 1) for ids, real in sides], answers.to(bound.model.device)


def _difference(logits, answers):
    right, wrong = logits.float().gather(1, answers).T
    return right - wrong


def hooked_passes(bound, layer, bases, size=16):
    """How far the first basis lowers the metric: a full pass for each batch and basis."""
    model, lowered = bound.model, []

    def run(ids, ends, answers, change):
        rows = torch.arange(len(ids))

        def hook(module, args, h):
            h[rows, ends] = change(h[rows, ends].float()).to(h.dtype)

        with model.blocks[layer - 1].register_forward_hook(hook):
            return _difference(model.hf(ids, use_cache=False).logits[rows, ends], answers)

    with torch.inference_mode():
        for (own, twin), answers in _batches(bound, size):
            seen = []
            run(*twin, answers, lambda h, seen=seen: seen.append(h) or h)
            clean = run(*own, answers, lambda h: h)
            edited = [
                run(*own, answers, lambda h, u=u, to=seen[0]: h + (to - h) @ u @ u.T) for u in bases
            ]
            lowered.append(clean - edited[0])
    return float(torch.cat(lowered).mean())


def replayed(library, bound, layer, bases):
    """The same, at its best in a library: lower blocks once, and a prompt's edits in one batch."""
    bases, lowered = torch.stack([0 * bases[0], *bases]), []
    size = max(1, bound.model.token_budget // (len(bases) * max(map(len, bound.tokens))))
    with torch.no_grad():
        for ((ids, ends), (twin, twin_ends)), answers in _batches(bound, size):
            rows, clean = torch.arange(len(ids)), library.states(ids, layer)
            away = library.states(twin, layer)[rows, twin_ends] - clean[rows, ends]
            states = clean.repeat(len(bases), 1, 1, 1)
            states[:, rows, ends] += (away.float() @ bases @ bases.mT).to(clean.dtype)
            copies = len(bases)
            logits = library.logits(
                ids.repeat(copies, 1), states.flatten(0, 1), layer, ends.repeat(copies)
            )
            values = _difference(logits, answers.repeat(copies, 1)).view(copies, -1)
            lowered.append(values[0] - values[1])
    return float(torch.cat(lowered).mean())


def measure(model, args):
    task = as_task(model, args.task, args.prompts, args.seed).sample(args.prompts, args.seed)
    bound, layer = bind(model, task), model.layer(None)
    direction = sl.Subspace(np.random.default_rng(args.seed).normal(size=model.width), layer)
    basis = torch.tensor(np.array(direction.basis), device=model.device)
    each = -(-args.nulls // FAMILIES)

    def ours():
        found = audit(model, direction, task, n_prompts=len(task), n_nulls=each, evidence=False)
        return found["audit.recovered"].value * found["task.gap"].value

    # A pass costs the same under any basis, so the peers are spared drawing controls.
    hooked, few = partial(hooked_passes, layer=layer), bound.take(range(2))
    contenders = {
        harness.OURS: ours,
        "hooked full passes, batch 16": harness.Contender(
            partial(hooked, bound, bases=[basis]),
            3 / (args.nulls + 3),
            partial(hooked, few, bases=[basis]),
            "hooks",
            25,
        ),
    }
    some = bound.take(range(min(args.peer_prompts, len(bound))))
    for name, library in libraries.installed(model).items():
        run = partial(replayed, library, layer=layer, bases=[basis] * (args.nulls + 1))
        contenders[f"{name}, upper blocks only"] = harness.Contender(
            partial(run, some), len(some) / len(bound), partial(run, few), target=8
        )
    # The libraries run only some of the prompts, so each figure has its own plain counterpart.
    truths = [hooked(prompts, bases=[basis]) for prompts in (bound, some)]
    case = f"{len(task)} prompts × {args.nulls} nulls, at the last token"
    return harness.compare(case, contenders, lambda x: min(abs(x - one) for one in truths), 1)


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    models.add_model(parser)
    parser.add_argument("--task", default="ioi", help="with twins, and answers of one token")
    parser.add_argument("--prompts", type=int, default=200)
    parser.add_argument("--nulls", type=int, default=99)
    parser.add_argument("--peer-prompts", type=int, default=10, help="prompts to run, and scale")
    args = parser.parse_args(argv)
    with models.loaded(args) as model:
        harness.report(measure(model, args), "error in the logit difference", args.json)


if __name__ == "__main__":
    main()
