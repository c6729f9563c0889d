"""What a model's layout supports, where its sinks are, and what 4 bits do to its subspaces."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

import frontend_torch as ft
from core_jax import overlap
from frontend_torch.anatomy import parts
from frontend_torch.lens.weights import token_paths
from frontend_torch.lens.writes import Slot, record_sites
from frontend_torch.loading.load import check_layers, float_memory, load_model, replay_fault
from frontend_torch.sinks import measure_sinks
from sheaflens.doctor.check import Check, cause, guarded
from sheaflens.objects.decomposition import Decomposition
from sheaflens.report.section import number
from sheaflens.running.fitting import decompose
from sheaflens.settings import Settings

Pairs = Sequence[Sequence[str]]

MOST_PAIRS = 200  # in each of two fits
SINK_TEXTS = 32


def check_model(
    name: str, pairs: Pairs, layer: int | None = None, *, blocks: str | None = None, **source: Any
) -> Iterator[Check]:
    """`source` holds `load_model`'s dtype, device_map and revision. One model is held at a time."""
    if layer is not None:
        check_layers(name, [layer], revision=source.get("revision"))
    pairs, size = Settings().ordered(pairs), min(MOST_PAIRS, len(pairs) // 2)
    halves, texts = (pairs[:size], pairs[size : 2 * size]), [a for a, _ in pairs[:SINK_TEXTS]]
    load = partial(_load, name, blocks=blocks, **source)

    model: ft.Model | None
    fits: list[Decomposition] = []
    needed, free = float_memory(name, **source)
    shortage = f"it needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free"
    if needed <= free:
        try:
            model = load()
            yield from _describe(model, texts)
            if getattr(model.hf.config, "quantization_config", None):
                yield Check(
                    "ok", "nf4", "The weights are saved quantised, so there is no float fit."
                )
                return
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
        yield _movement(size, decompose(load(quantize="nf4"), halves[0], layer), *fits)

    yield from guarded("nf4", compared)


def _load(name: str, **options: Any) -> ft.Model:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*can still be read")  # it gets a line of its own
        return load_model(name, **options)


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
    yield _sinks(model, tokens)


def _features(model: ft.Model, tokens: Sequence[ft.Tokens]) -> dict[str, Callable[[], object]]:
    def replay() -> None:
        if fault := replay_fault(model):
            raise ValueError(fault)

    def steering() -> None:
        site = ft.Reach(model.layer(None))
        ft.generate(model, tokens, ft.Edits.nothing(model.width), site, ft.Decoding(2))

    def lens() -> None:
        record_sites(model, tokens, [Slot(0, [1])], [Slot(0, [1])], probes=1)
        for layer in range(model.n_layers):
            parts(model, layer)

    return {
        "edits and replay (influence)": replay,
        "steered generation (steer)": steering,
        "head and MLP writes, with gradients (lens)": lens,
        "token paths (the lens's C13)": partial(token_paths, model, [0], tokens[0]),
    }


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
