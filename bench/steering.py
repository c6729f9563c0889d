"""Steered generation: many rows against steering-vectors, and a few against hooked `generate`."""

import sys
from functools import partial

import numpy as np
import torch

import frontend_torch as ft
import sheaflens as sl
from bench import harness, libraries, models
from frontend_torch.sites import Site
from frontend_torch.texts.tokens import pad
from sheaflens.objects.comparison import METHODS
from sheaflens.running.extraction import read_style
from sheaflens.running.generation import continuations

# The paper's protocol steers every token, which is what the peers do.
PROTOCOL = "paper"
# Ratios to aim for on a GPU, where the peers wait for the host. On a CPU all do the same products.
MANY_ROWS_TARGET, FEW_ROWS_TARGET, ONE_NF4_ROW_TARGET = 12, 3, 5


def hf_generate(model, rows, steps):
    ids, real = pad(rows, model.device, left=True)
    end = model.tokenizer.eos_token_id
    options = {"max_new_tokens": steps, "do_sample": False, "pad_token_id": end}
    new = model.hf.generate(ids, attention_mask=real.long(), **options)[:, ids.shape[1] :].tolist()
    return [tuple(row[: row.index(end) + 1] if end in row else row) for row in new]


def hooked(model, layer, vector, rows, steps):
    with model.blocks[layer - 1].register_forward_hook(lambda module, args, h: h + vector):
        return hf_generate(model, rows, steps)


def one_at_a_time(model, layer, vector, rows, steps):
    return [hooked(model, layer, vector, [row], steps)[0] for row in rows]


def with_steering_vectors(model, layer, vector, rows, steps, batch_size):
    from steering_vectors import SteeringVector

    with SteeringVector({layer - 1: vector}).apply(model.hf):
        batches = (rows[i : i + batch_size] for i in range(0, len(rows), batch_size))
        return [new for batch in batches for new in hf_generate(model, batch, steps)]


def read_back(model, layer, rows, new, batch_size):
    """What the study reads from each continuation: its log-likelihood and its mean state."""
    seen, scores = [], []
    hook = model.blocks[layer - 1].register_forward_hook(lambda module, args, h: seen.append(h))
    with hook, torch.no_grad():
        for start in range(0, len(rows), batch_size):
            part = slice(start, start + batch_size)
            texts = [row + more for row, more in zip(rows[part], new[part], strict=True)]
            ids, real = pad(texts, model.device, left=True)
            count = max(map(len, new[part]))
            inputs = {"attention_mask": real.long(), "position_ids": (real.cumsum(1) - 1).clamp(0)}
            logits = model.hf(ids, **inputs, use_cache=False, logits_to_keep=count + 1).logits
            chosen = logits.float().log_softmax(-1).gather(2, ids[:, -count:, None])
            scores.append((chosen.mean(1), seen.pop()[:, -count:].mean(1)))
    return scores


def differing(found, truth):
    return np.mean([a != b for a, b in zip(found, truth, strict=False)])


def few_rows(model, count, steps, seed):
    """So few rows that a GPU's step takes less time than the host needs to describe it."""
    on_gpu, layer = model.device.type == "cuda", model.layer(None)
    rows = ft.tokenize(model, [fact.prompt for fact in sl.read_facts()[:count]], add_bos=False)
    vector = torch.randn(model.width, generator=torch.Generator().manual_seed(seed)) / 10
    vector = vector.to(model.device, model.hf.dtype)
    reach = ft.Reach(Site.residual(layer), skip_sinks=False)
    steering = {reach: ft.Edits.shifts(vector[None, None])}

    def ours():
        return [new.tokens for new in ft.generate(model, rows, steering, ft.Decoding(steps))[0]]

    theirs = partial(hooked, model, layer, vector, rows)
    target = ONE_NF4_ROW_TARGET if count == 1 and model.quantization else FEW_ROWS_TARGET
    peer = harness.Contender(
        partial(theirs, steps), 1, partial(theirs, 2), "hooks", target if on_gpu else None
    )
    case = f"{count} × {steps} tokens" + (f", {model.quantization}" if model.quantization else "")
    error = partial(differing, truth=theirs(steps))
    contenders = {harness.OURS: ours, "hooked generate": peer}
    return harness.compare(case, contenders, error, 3 if on_gpu else 1)


def many_rows(model, args):
    on_gpu = model.device.type == "cuda"
    styles, prompts = sl.read_styles(), [fact.prompt for fact in sl.read_facts()[: args.prompts]]
    dec = sl.decompose(model, sl.read_pairs()[:100], protocol=PROTOCOL)
    style = read_style(model, dec.origin, styles.target, styles.source_texts)
    vectors = [style.vector(dec, method, 0.1, args.seed) for method in METHODS]
    axis = vectors[0].vector if args.scored else None

    def ours(prompts=prompts, steps=args.tokens):
        decoding = ft.Decoding(steps)
        rows = continuations(model, prompts, vectors, dec.origin, decoding, score_along=axis)
        return [continuation.tokens for continuation in rows[0]]

    # The peers take one vector at a time, and each costs the same, so they run the first only.
    first = torch.tensor(np.array(vectors[0].vector)).to(model.device, model.hf.dtype)
    rows, truth = ft.tokenize(model, prompts, add_bos=False), []
    total, steered = len(rows) * len(vectors), (model, dec.layer, first)

    def peer(generate, rows, read_at_once, *labels):
        def run():
            new = generate(*steered, rows, args.tokens)
            if args.scored:
                read_back(model, dec.layer, rows, new, read_at_once)
            truth.extend([] if truth else new)
            return new

        warm_up = partial(one_at_a_time, *steered, rows[:1], 2)
        return harness.Contender(run, len(rows) / total, warm_up, *labels)

    contenders = {
        "one prompt at a time": peer(one_at_a_time, rows[: args.alone], 1, "alone", 20),
        # On a GPU the first call, which tries the routes and records a graph, is shown.
        harness.OURS: harness.Contender(
            ours, warm_up=None if on_gpu else partial(ours, prompts[:2], 1)
        ),
    }
    if libraries.available("steering_vectors"):
        for size in args.batch_sizes:
            generate = partial(with_steering_vectors, batch_size=size)
            labels = ("library", MANY_ROWS_TARGET) if on_gpu else ()
            contenders[f"steering-vectors, batch {size}"] = peer(generate, rows, 16, *labels)

    new, old, upper = total * args.tokens, sum(map(len, rows)), model.n_layers - dec.layer
    passes = 1 + args.scored  # of the upper blocks and the head
    blocks = (old + new) * dec.layer + passes * (old * len(vectors) + new) * upper
    case = f"{len(vectors)} methods × {len(rows)} prompts × {args.tokens} tokens"
    case += ", scored" if args.scored else ""
    flops = models.flops(model, blocks, passes * new)
    found = harness.compare(case, contenders, partial(differing, truth=truth), 1, flops)
    seconds = next(row.seconds for row in found if row.name == harness.OURS)
    print(f"{case}: {new / seconds:,.0f} tokens a second.", file=sys.stderr)
    return found


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    models.add_model(parser)
    parser.add_argument("--prompts", type=int, default=100)
    parser.add_argument("--tokens", type=int, default=50)
    parser.add_argument("--alone", type=int, default=8, help="prompts to run one at a time")
    parser.add_argument("--rows", type=int, nargs="*", default=[1, 16], help="small batches")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[100])
    parser.add_argument(
        "--scored", action="store_true", help="read each text back, as the study does"
    )
    args = parser.parse_args(argv)
    with models.loaded(args) as model:
        rows = many_rows(model, args)
        for count in [] if args.scored else args.rows:
            rows += few_rows(model, count, args.tokens, args.seed)
    harness.report(rows, "texts that differ", args.json)


if __name__ == "__main__":
    main()
