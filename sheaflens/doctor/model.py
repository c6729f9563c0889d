"""What a model's layout supports, where its sinks are, and what 4 bits do to its subspaces."""

import gc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

import frontend_torch as ft
from core_jax import overlap
from frontend_torch.decode.routes import decoding_route
from frontend_torch.edges.circuits import split_model
from frontend_torch.lens.weights import token_paths
from frontend_torch.lens.writes import record_writes
from frontend_torch.loading.load import check_layers, float_memory, load_model
from frontend_torch.loading.precision import NotQuantisable
from frontend_torch.passes.anatomy import parts
from frontend_torch.passes.routes import can_pad, can_share, can_start_at
from frontend_torch.predictions import Predictions, agreement, predict
from frontend_torch.sinks import measure_sinks
from sheaflens.doctor.check import Check, cause, guarded
from sheaflens.objects.decomposition import Decomposition
from sheaflens.report.section import number
from sheaflens.running.fitting import decompose
from sheaflens.settings import Settings

Pairs = Sequence[Sequence[str]]

MOST_PAIRS = 200  # in each of two fits
SINK_TEXTS = 32
PREDICTED_TEXTS = 16
PREDICTED_TOKENS = 32  # of each, since each takes a row as long as the vocabulary
RUINED = 0.5  # of the divergence between unrelated predictions


def check_model(
    name: str, pairs: Pairs, layer: int | None = None, *, blocks: str | None = None, **source: Any
) -> Iterator[Check]:
    """`source` holds `load_model`'s dtype, device_map and revision. One model is held at a time."""
    if layer is not None:
        check_layers(name, [layer], revision=source.get("revision"))
    pairs, size = Settings().ordered(pairs), min(MOST_PAIRS, len(pairs) // 2)
    halves, texts = (pairs[:size], pairs[size : 2 * size]), [a for a, _ in pairs[:SINK_TEXTS]]
    load = partial(load_model, name, blocks=blocks, **source)

    model: ft.Model | None
    fits: list[Decomposition] = []
    needed, free = float_memory(name, **source)
    shortage = f"it needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free"
    if needed <= free:
        try:
            model = load()
            yield from _describe(model, texts)
            if model.quantization:
                yield Check(
                    "ok", "nf4", "The weights are saved quantised, so there is no float fit."
                )
                return
            tokens = [row[:PREDICTED_TOKENS] for row in ft.tokenize(model, texts[:PREDICTED_TEXTS])]
            reference = predict(model, tokens)
            fits = [decompose(model, half, layer) for half in halves]
        except torch.OutOfMemoryError:
            shortage = "the GPU ran out of memory"
        model = None
        gc.collect()
        torch.cuda.empty_cache()
    if not fits:
        finding = f"The float model does not fit ({shortage}), so nf4 cannot be compared with it."
        yield Check("warning", "nf4", finding, "Use --quantize nf4, as the checks below do.")
        yield from _describe(load(quantize="nf4"), texts)
        return

    def compared() -> Iterator[Check]:
        try:
            packed = load(quantize="nf4")
        except NotQuantisable as error:
            yield Check("warning", "nf4", str(error))
            return
        fit = decompose(packed, halves[0], layer)
        # After the fit, so that damage by any of our calls would show.
        yield _predictions(reference, predict(packed, tokens))
        yield _movement(size, fit, *fits)

    yield from guarded("nf4", compared)


def _describe(model: ft.Model, texts: Sequence[str]) -> Iterator[Check]:
    precision = model.quantization or str(model.hf.dtype).removeprefix("torch.")
    yield Check(
        "ok",
        "model",
        f"{model.name} is a {model.config.model_type} with {model.n_layers} blocks of width "
        f"{model.width}, in {precision} on {model.device}. Its activations can be read.",
    )
    tokens = ft.tokenize(model, texts)
    for feature, attempt in _features(model, tokens[:1]).items():
        try:
            attempt()
            yield Check("ok", "model", f"It supports {feature}.")
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a layout that nobody foresaw can fail in any way
            yield Check("warning", "model", f"It does not support {feature}. {cause(error)}")
    yield from guarded("speed", partial(_speed, model))
    yield _sinks(model, tokens)


def _features(model: ft.Model, tokens: Sequence[ft.Tokens]) -> dict[str, Callable[[], object]]:
    def influence() -> None:
        edit = ft.Intervention(
            ft.Site.residual(model.layer(None)), ft.Edits.nothing(model.width), [[1]]
        )
        ft.Runner(model, tokens).measure([[edit]], ft.Metric(lambda out: out.logits[..., 0], [[1]]))

    def steering() -> None:
        reach = ft.Reach(ft.Site.residual(model.layer(None)))
        ft.generate(model, tokens, {reach: ft.Edits.nothing(model.width)}, ft.Decoding(2))

    def lens() -> None:
        record_writes(model, tokens, [(ft.Site.heads(0), [1]), (ft.Site.mlp(0), [1])], passes=1)
        for layer in range(model.n_layers):
            parts(model, layer)

    return {
        "edits (influence, audit, locate)": influence,
        "steered generation (steer)": steering,
        "head and MLP writes, with gradients (lens)": lens,
        "edges between heads and MLPs (locate)": partial(split_model, model),
        "token paths (the lens's symmetry)": partial(
            token_paths, model, sorted({0, model.n_layers - 1}), tokens[0]
        ),
    }


def _speed(model: ft.Model) -> Iterator[Check]:
    """A fast route that differs from a plain pass is not taken, so this costs only time."""
    routes = {
        "pad texts into batches": can_pad(model, 16),
        "start an edited pass at the edited block": can_start_at(model, model.layer(None)),
        "run a shared prefix once": can_share(model),
    }
    decoding = f"It decodes {decoding_route(model).words}."
    if slow := [route for route, works in routes.items() if not works]:
        yield Check("warning", "speed", f"It cannot {', or '.join(slow)}. {decoding}")
    else:
        yield Check("ok", "speed", f"Its fast passes equal plain ones. {decoding}")


def _predictions(reference: Predictions, packed: Predictions) -> Check:
    found = agreement(reference, packed)
    finding = (
        f"On {len(packed.log_probabilities)} tokens the loss is {packed.loss:.2f} nats in nf4 and "
        f"{reference.loss:.2f} in float. Their logits differ by a KL divergence of "
        f"{found.divergence:.3f}, where unrelated predictions differ by {found.unrelated:.3f}, and "
        f"{found.same_top:.0%} of the likeliest tokens agree."
    )
    if found.divergence <= RUINED * found.unrelated:
        return Check("ok", "nf4", finding)
    fix = "The 4-bit model is ruined: do not use --quantize nf4, or try another bitsandbytes."
    return Check("fault", "nf4", finding, fix)


def _sinks(model: ft.Model, tokens: Sequence[ft.Tokens]) -> Check:
    found = measure_sinks(model, tokens)
    rows = [(str(n), *map(number, each[:3]), str(each.left_out)) for n, each in enumerate(found)]
    first, later = max(each.first for each in found), max(each.later for each in found)
    return Check(
        "ok",
        "sinks",
        f"On {len(tokens)} texts the first token reaches {number(first)} times the median norm, "
        f"and a later one {number(later)} times. The default protocol leaves sinks out.",
        table=[("layer", "median norm", "first ÷ median", "largest later ÷", "later sinks"), *rows],
    )


def _movement(size: int, packed: Decomposition, same: Decomposition, other: Decomposition) -> Check:
    """Two float fits on disjoint pairs show how far a subspace moves for no reason at all."""
    rows, worse = [("overlap", "nf4, same pairs", "float, other pairs", "chance")], []
    for label, name in (("H⁰", "h0"), ("H¹", "h1")):
        basis = getattr(same, name)
        moved, resampled = (float(overlap(basis, getattr(fit, name))) for fit in (packed, other))
        rows.append((label, f"{moved:.3f}", f"{resampled:.3f}", f"{same.m / len(basis):.3f}"))
        worse += [label] * (moved < resampled)
    fitted = f"At layer {same.layer}, with {size} pairs, k = {same.k} and m = {same.m}, nf4 moves"
    if worse:
        finding = f"{fitted} {' and '.join(worse)} more than another sample of pairs does."
        return Check("warning", "nf4", finding, "Fit in the precision that you will use.", rows)
    return Check("ok", "nf4", f"{fitted} H⁰ and H¹ less than another sample does.", table=rows)
