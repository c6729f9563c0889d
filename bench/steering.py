"""Steered generation against one prompt at a time, and against steering-vectors in batches."""

import importlib.util
import sys
from functools import partial

import numpy as np
import torch

import frontend_torch as ft
import sheaflens as sl
from bench import harness, models
from frontend_torch.tokens import pad
from sheaflens.comparison import METHODS
from sheaflens.generation import continuations
from sheaflens.vectors import read_style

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


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    models.add_model(parser)
    parser.add_argument("--prompts", type=int, default=100)
    parser.add_argument("--tokens", type=int, default=50)
    parser.add_argument("--alone", type=int, default=12, help="prompts to run one at a time")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[50, 100])
    args = parser.parse_args(argv)
    model, styles = models.load(args), sl.read_styles()
    prompts = [fact.prompt for fact in sl.read_facts()[: args.prompts]]
    dec = sl.decompose(model, sl.read_pairs()[:100], protocol=PROTOCOL)
    style = read_style(model, dec.origin, styles.target, styles.source_texts)
    vectors = [style.vector(dec, method, 0.1, args.seed) for method in METHODS]

    def ours(prompts=prompts, steps=args.tokens):
        rows = continuations(model, prompts, vectors, dec.origin, ft.Decoding(steps))
        return [continuation.tokens for continuation in rows[0]]

    # The peers take one vector at a time, and each costs the same, so they run the first only.
    first = torch.tensor(np.array(vectors[0].vector)).to(model.device, model.hf.dtype)
    rows, steered = ft.tokenize(model, prompts, add_bos=False), (model, dec.layer, first)
    alone, truth = rows[: args.alone], []

    def run_alone():
        truth[:] = one_at_a_time(*steered, alone, args.tokens)
        return truth

    total = len(rows) * len(vectors)
    warm_up = partial(one_at_a_time, *steered, rows[:1], 2)
    contenders = {
        "one prompt at a time": harness.Contender(run_alone, len(alone) / total, warm_up),
        harness.OURS: harness.Contender(ours, warm_up=partial(ours, prompts, 1)),
    }
    if importlib.util.find_spec("steering_vectors"):
        for size in args.batch_sizes:
            run = partial(with_steering_vectors, *steered, rows, args.tokens, size)
            contenders[f"steering-vectors, batch {size}"] = harness.Contender(
                run, len(rows) / total, warm_up
            )
    else:
        print("For the other peer: pip install --no-deps steering-vectors", file=sys.stderr)

    def error(found):
        return np.mean([a != b for a, b in zip(found, truth, strict=False)])

    case = f"{len(vectors)} methods × {len(rows)} prompts × {args.tokens} tokens"
    harness.report(harness.compare(case, contenders, error, 1), "texts that differ", args.json)


if __name__ == "__main__":
    main()
