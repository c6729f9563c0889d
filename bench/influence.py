"""The influence test, controls and intervals included, against hooked passes and two libraries."""

from functools import partial

import numpy as np
import torch

import frontend_torch as ft
import sheaflens as sl
from bench import harness, libraries, models
from frontend_torch.texts.tokens import pad

FAMILY = "variance_matched"


def _editable(real, last):
    counts = real.cumsum(1)
    return (real & (counts == counts[:, -1:]) if last else counts > 1)[..., None]


def hooked_passes(model, layer, rows, bases, center, batch_size, tuned, last=False):
    """The mean KL of ablating each basis: one full pass for each batch and edit.

    `tuned` sorts the texts by length, pads on the left and asks for the last logits only. With
    `last`, only the last token is edited.
    """
    rows = sorted(rows, key=len) if tuned else rows
    totals = torch.zeros(len(bases), device=model.device)

    def log_probabilities(batch, basis):
        ids, real = pad(batch, model.device, left=tuned)
        editable = _editable(real, last)

        def hook(module, args, h):
            return (h.float() - editable * ((h.float() - center) @ basis @ basis.T)).to(h.dtype)

        inputs = {"attention_mask": real.long(), "use_cache": False}
        if tuned:
            inputs |= {"position_ids": (real.cumsum(1) - 1).clamp(min=0), "logits_to_keep": 1}
        with model.blocks[layer - 1].register_forward_hook(hook):
            logits = model.hf(ids, **inputs).logits
        end = logits[:, -1] if tuned else logits[torch.arange(len(ids)), real.sum(1) - 1]
        return end.float().log_softmax(-1)

    with torch.inference_mode():
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            clean = log_probabilities(batch, bases[0][:, :0])
            for i, basis in enumerate(bases):
                totals[i] += (clean.exp() * (clean - log_probabilities(batch, basis))).sum()
    return float(totals[0]) / len(rows)


def replayed(library, model, layer, rows, bases, center, last=False):
    """The same, at its best in a library: lower blocks once, and all edits of a text in a batch."""
    bases, rows = torch.stack([0 * bases[0], *bases]), sorted(rows, key=len)
    count, total = max(1, model.token_budget // (len(bases) * len(rows[-1]))), 0.0
    with torch.no_grad():
        for start in range(0, len(rows), count):
            ids, real = pad(rows[start : start + count], model.device)
            clean = library.states(ids, layer)
            change = (clean.float() - center) @ bases[:, None] @ bases[:, None].mT
            change *= _editable(real, last)
            states = (clean - change).to(clean.dtype).flatten(0, 1)
            ends = (real.sum(1) - 1).repeat(len(bases))
            logits = library.logits(ids.repeat(len(bases), 1), states, layer, ends)
            logs = logits.float().log_softmax(-1).unflatten(0, (len(bases), -1))
            total += float((logs[0].exp() * (logs[0] - logs[1:])).sum((1, 2))[0])
    return total / len(rows)


def measure(model, args):
    pairs = sl.read_pairs(args.pairs)
    dec, texts = sl.decompose(model, pairs[:200]), [a for a, _ in pairs[200 : 200 + args.texts]]
    rows, h1 = ft.tokenize(model, texts), sl.Subspace(dec.h1, dec.layer, "h1", center=dec.center)
    options = {"controls": [FAMILY], "effect": "kl", "position": "end" if args.last else "all"}

    def ours():
        return sl.influence(model, h1, texts, args.controls, **options)["influence.h1.effect"].value

    # A pass costs the same under any basis, so the peers are spared drawing controls.
    basis, center = (torch.tensor(np.array(x), device=model.device) for x in (dec.h1, dec.center))
    edits, edit = min(args.peer_edits, args.controls + 1), {"center": center, "last": args.last}

    def hooked(batch_size, tuned):
        run = partial(hooked_passes, model, dec.layer, batch_size=batch_size, tuned=tuned, **edit)
        share = (edits + 1) / (args.controls + 2)
        warm_up = partial(run, rows[:16], [basis])
        return harness.Contender(
            partial(run, rows, [basis] * edits), share, warm_up, "hooks", 25 if args.last else 2
        )

    truth = hooked_passes(model, dec.layer, rows, [basis], center, 1, False, args.last)
    contenders = {
        harness.OURS: ours,
        "hooked full passes, batch 16": hooked(16, False),
        "hooked passes, sorted, last logits only": hooked(
            64 if model.device.type == "cuda" else 16, True
        ),
    }
    for name, library in libraries.installed(model).items():
        run = partial(replayed, library, model, dec.layer, **edit)
        contenders[f"{name}, upper blocks only"] = harness.Contender(
            partial(run, rows, [basis] * (args.controls + 1)),
            1,
            partial(run, rows[:2], [basis]),
            target=8 if args.last else 2.5,
        )
    tokens, upper, passes = sum(map(len, rows)), model.n_layers - dec.layer, args.controls + 2
    # Of the last block, only keys and values are needed everywhere: about a sixth of it.
    blocks = tokens * dec.layer + passes * (tokens * (upper - 5 / 6) + len(rows) * 5 / 6)
    if args.last:
        blocks = tokens * model.n_layers + passes * len(rows) * upper
    flops = models.flops(model, blocks, passes * len(rows))
    case = f"{len(texts)} texts × {args.controls} controls" + ", at the last token" * args.last
    return harness.compare(case, contenders, lambda kl: abs(kl / truth - 1), 1, flops)


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    models.add_model(parser)
    parser.add_argument("--pairs", help="a file of pairs; default: the built-in sample")
    parser.add_argument("--texts", type=int, default=50)
    parser.add_argument("--controls", type=int, default=20)
    parser.add_argument("--peer-edits", type=int, default=5, help="hooked edits to run, and scale")
    parser.add_argument("--last", action="store_true", help="edit the last token only")
    args = parser.parse_args(argv)
    with models.loaded(args) as model:
        harness.report(measure(model, args), "KL error, against one text at a time", args.json)


if __name__ == "__main__":
    main()
