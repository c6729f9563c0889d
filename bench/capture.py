"""Pooled activations of one layer, against Hugging Face, TransformerLens and nnsight."""

from functools import partial

import numpy as np
import torch

import frontend_torch as ft
import sheaflens as sl
from bench import harness, libraries, models
from frontend_torch.texts.tokens import pad

CHECKED = 16


def pooled(read, model, texts, batch_size, by_length):
    """The mean of `read(ids)` over each text's tokens."""
    rows = ft.tokenize(model, texts, add_bos=False)
    order = np.argsort(list(map(len, rows))) if by_length else np.arange(len(rows))
    vectors = torch.empty(len(rows), model.width, device=model.device)
    with torch.no_grad():
        for start in range(0, len(rows), batch_size):
            batch = order[start : start + batch_size]
            ids, real = pad([rows[i] for i in batch], model.device)
            vectors[batch] = (read(ids).float() * real[..., None]).sum(1) / real.sum(1)[:, None]
    return vectors.cpu().numpy()


def measure(model, args):
    texts = list(dict.fromkeys(text for pair in sl.read_pairs(args.pairs) for text in pair))
    texts, layer = texts[: args.texts], model.layer(None)
    if args.shared_start:  # as few-shot examples or a system prompt would be
        examples = ft.tokenize(model, [" ".join(sl.read_styles().target)[: 6 * args.shared_start]])
        start = model.tokenizer.decode(examples[0][1 : args.shared_start + 1])
        texts = [f"{start} {text}" for text in texts]

    def hidden(hf, ids):
        return hf(ids, output_hidden_states=True, use_cache=False).hidden_states[layer]

    def peer(read, batch_size, by_length, *labels):
        run = partial(pooled, read, model, batch_size=batch_size, by_length=by_length)
        # Batches in the given order cost alike, so a part of them is enough.
        some = texts if by_length else texts[: max(CHECKED, len(texts) // 4)]
        share = len(some) / len(texts)
        return harness.Contender(partial(run, some), share, partial(run, texts[:16]), *labels)

    # The paper's protocol pools every token, which is what the peers do.
    ours = partial(sl.activations, model, layer=layer, protocol="paper")
    contenders = {
        harness.OURS: partial(ours, texts),
        "Hugging Face, batch 16": peer(partial(hidden, model.hf), 16, False, "whole"),
        "Hugging Face without the head, batch 16": peer(
            partial(hidden, model.decoder), 16, False, "headless"
        ),
    }
    size = (512 if model.device.type == "cuda" else 64) // (1 + args.shared_start // 32)
    for name, library in libraries.installed(model).items():
        read = partial(library.states, layer=layer)
        contenders[f"{name}, sorted, stopping early"] = peer(
            read, size, True, "library", 3 if args.shared_start else 1.8
        )
    truth = pooled(partial(hidden, model.decoder), model, texts[:CHECKED], 1, False)

    def error(vectors):
        return np.linalg.norm(vectors[:CHECKED] - truth) / np.linalg.norm(truth)

    tokens = sum(map(len, ft.tokenize(model, texts, add_bos=False)))
    tokens -= args.shared_start * (len(texts) - 1)
    flops = None if model.quantization else models.flops(model, tokens * layer)
    case = f"{len(texts):,} texts, layer {layer}" + (f", {args.quantize}" if args.quantize else "")
    case += f", behind a shared start of {args.shared_start} tokens" * bool(args.shared_start)
    return harness.compare(case, contenders, error, 3, flops)


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    models.add_model(parser)
    parser.add_argument("--quantize", choices=["nf4", "int8"])
    parser.add_argument("--pairs", help="a file of pairs; default: the built-in sample")
    parser.add_argument("--texts", type=int, default=400)
    parser.add_argument("--shared-start", type=int, default=0, help="tokens before every text")
    args = parser.parse_args(argv)
    with models.loaded(args) as model:
        harness.report(measure(model, args), "error, against one text at a time", args.json)


if __name__ == "__main__":
    main()
