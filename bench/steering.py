"""Steered generation against one prompt at a time, and against steering-vectors in batches."""

from functools import partial

import numpy as np
import torch

import frontend_torch as ft
import sheaflens as sl
from bench import harness, libraries, models
from frontend_torch.tokens import pad
from sheaflens.objects.comparison import METHODS
from sheaflens.objects.vectors import read_style
from sheaflens.running.generation import continuations

# The paper's protocol steers every token, which is what the peers do.
PROTOCOL = "paper"


def hf_generate(model, rows, steps):
    ids, real = pad(rows, model.device, left=True)
    end = model.tokenizer.eos_token_id
    options = {"max_new_tokens": steps, "do_sample": False, "pad_token_id": end}
    new = model.hf.generate(ids, attention_mask=real.long(), **options)[:, ids.shape[1] :].tolist()
    return [tuple(row[: row.index(end) + 1] if end in row else row) for row in new]


def one_at_a_time(model, layer, vector, rows, steps):
    with model.blocks[layer - 1].register_forward_hook(lambda module, args, h: h + vector):
        return [hf_generate(model, [row], steps)[0] for row in rows]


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


def measure(model, args):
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
        harness.OURS: harness.Contender(ours, warm_up=partial(ours, prompts[:2], 1)),
    }
    if libraries.available("steering_vectors"):
        for size in args.batch_sizes:
            generate = partial(with_steering_vectors, batch_size=size)
            contenders[f"steering-vectors, batch {size}"] = peer(generate, rows, 16)

    def error(found):
        return np.mean([a != b for a, b in zip(found, truth, strict=False)])

    new, old, upper = total * args.tokens, sum(map(len, rows)), model.n_layers - dec.layer
    passes = 1 + args.scored  # of the upper blocks and the head
    blocks = (old + new) * dec.layer + passes * (old * len(vectors) + new) * upper
    case = f"{len(vectors)} methods × {len(rows)} prompts × {args.tokens} tokens"
    case += ", scored" if args.scored else ""
    return harness.compare(case, contenders, error, 1, models.flops(model, blocks, passes * new))


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    models.add_model(parser)
    parser.add_argument("--prompts", type=int, default=100)
    parser.add_argument("--tokens", type=int, default=50)
    parser.add_argument("--alone", type=int, default=8, help="prompts to run one at a time")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[100])
    parser.add_argument(
        "--scored", action="store_true", help="read each text back, as the study does"
    )
    args = parser.parse_args(argv)
    with models.loaded(args) as model:
        harness.report(measure(model, args), "texts that differ", args.json)


if __name__ == "__main__":
    main()
