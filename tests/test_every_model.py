"""On every kind of model, our calls give what plain passes give, and leave the model as it was.

A plain pass is one text through the model's own forward, with no cache and with torch's own hooks.
"""

from contextlib import contextmanager
from itertools import product

import numpy as np
import pytest
import torch
from helpers import HYBRID, KINDS, RECURRENT, RESCALED, SPARSE, in_four_bits, tiny_model

import frontend_torch as ft
import sheaflens as sl
from frontend_torch.metrics import last_columns
from sheaflens.circuits import make_circuit

START = "You are a helpful assistant, who answers in a few plain words. "
TEXTS = ["The cat", START + "Who are you?", START + "Describe the sea in winter."]
PAIRS = sl.read_pairs()[:30]
SETTINGS = sl.Settings(k=8, m=2)
WORDS = product(("a", "of", "to", "in", "and"), ("is", "was", "has", "the"), ("A", "The"))
TASK = sl.read_task(
    [
        {"prompt": f"{start} {word} {end}", "corrupt": f"{start} s {end}", "label": start}
        | {"answer_id": 7, "wrong_id": 9}
        for word, end, start in WORDS
    ]
)
CIRCUIT = make_circuit("two", {"a": {"heads": ["1.0"]}, "b": {"heads": ["3.1"]}}, ["a -> b"])
LAYER, STEPS = 2, 4


@torch.no_grad()
def plain_pass(model, ids, shift=0):
    """The stream at LAYER, and the logits once it is shifted at every token but the first."""
    streams = []

    def hook(module, args, output):
        states = (output[0] if isinstance(output, tuple | list) else output).clone()
        streams.append(states[0].clone())
        states[:, 1:] += shift
        return (states, *output[1:]) if isinstance(output, tuple | list) else states

    with model.blocks[LAYER - 1].register_forward_hook(hook):
        logits = model.hf(input_ids=torch.tensor([ids]), use_cache=False).logits[0]
    return streams[0], logits


def plain_text(model, ids, shift=0):
    new = []
    while len(new) < STEPS and model.tokenizer.eos_token_id not in new:
        new.append(int(plain_pass(model, [*ids, *new], shift)[1][-1].argmax()))
    return model.tokenizer.decode(new, skip_special_tokens=True)


def alone_and_mixed(read):
    """The first text is the one that a batch pads, and the others share their start."""
    return [[*read(TEXTS[:1]), *read(TEXTS[1:2]), *read(TEXTS[2:])], list(read(TEXTS))]


def assert_close(found, expected):
    for ours, truth in zip(found, expected, strict=True):
        assert np.linalg.norm(np.asarray(ours) - truth.numpy()) <= 1e-3 * truth.norm()


def activations(model):
    expected = [plain_pass(model, row)[0][1:].mean(0) for row in ft.tokenize(model, TEXTS)]
    with sl.ActivationCache().use():
        for found in alone_and_mixed(lambda texts: sl.activations(model, texts, LAYER)):
            assert_close(found, expected)


def edited_logits(model):
    rows = ft.tokenize(model, TEXTS)
    shift = plain_pass(model, rows[0])[0][-1]

    def read(texts):
        rows, edits = ft.tokenize(model, texts), ft.Edits.shifts(shift[None, None])
        job = [ft.Intervention(sl.Site.residual(LAYER), edits, [range(1, len(r)) for r in rows])]
        metric = ft.Metric(lambda output: output.logits, last_columns(rows))
        return ft.Runner(model, rows).measure([job], metric)[0][:, 0]

    for found in alone_and_mixed(read):
        assert_close(found, [plain_pass(model, row, shift)[1][-1] for row in rows])


def continuations(model):
    vector = sl.steering_vector(model, target=TEXTS[:2], source=TEXTS[2:], layer=LAYER, alpha=0.5)
    rows, shift = ft.tokenize(model, TEXTS), torch.tensor(np.asarray(vector.vector))
    steered = [plain_text(model, row, shift) for row in rows]
    for found in alone_and_mixed(lambda texts: sl.generate(model, texts, vector, STEPS)):
        assert found == steered
    assert sl.generate(model, TEXTS, None, STEPS) == [plain_text(model, row) for row in rows]
    with sl.steer(model, vector), torch.no_grad():
        logits = model.hf(input_ids=torch.tensor(rows[:1]), use_cache=False).logits
    assert_close(logits, [plain_pass(model, rows[0], shift)[1]])


def with_heads(study):
    """A model whose blocks cannot be split into heads is refused, and that must do no harm."""

    def call(model):
        try:
            study(model)
        except ValueError as error:
            assert model.config.model_type in RECURRENT | HYBRID | RESCALED | SPARSE, error
            assert "heads" in str(error) or "edges" in str(error)

    return call


def audit(model):
    direction = sl.find_direction(model, TASK, sl.Site.residual(LAYER), method="das")
    sl.audit(model, direction, TASK, n_nulls=19, evidence=False)


CALLS = [activations, edited_logits, continuations]
STUDIES = [
    audit,
    lambda model: sl.influence(model, sl.decompose(model, PAIRS, LAYER), TEXTS, n_controls=2),
    lambda model: sl.analyze(model, PAIRS, SETTINGS, n_texts=4, n_controls=2, prompts=[]),
    lambda model: sl.retrieve(model, sl.read_facts()[:30], SETTINGS),
    lambda model: sl.topology(model, PAIRS, layers=[LAYER], points=10, percentiles=[40], draws=39),
    lambda model: sl.quick_look(model, TEXTS[:1], SETTINGS, None, sl.Decoding(2), pairs=PAIRS),
    with_heads(lambda model: sl.locate(model, TASK, size=2, n_random=19)),
    with_heads(lambda model: sl.lens(model, CIRCUIT, TASK, n_random=19, probes=1, causal=False)),
]


@contextmanager
def left_as_it_was(model):
    def state():
        return [
            (m.training, len(m._forward_hooks), len(m._forward_pre_hooks), vars(m).get("forward"))
            for m in model.hf.modules()
        ], [(weight.requires_grad, weight.grad) for weight in model.hf.parameters()]

    ids = ft.tokenize(model, TEXTS[:1])[0]
    logits, before = plain_pass(model, ids)[1], state()
    yield
    assert torch.equal(plain_pass(model, ids)[1], logits) and state() == before


@pytest.mark.parametrize("kind", [*KINDS, *SPARSE])
@pytest.mark.parametrize(
    "calls",
    [
        pytest.param(CALLS, id="calls"),
        pytest.param(STUDIES, id="studies", marks=pytest.mark.thorough),
    ],
)
def test_each_call_is_right_and_leaves_the_model_as_it_was(tokenizer, calls, kind, monkeypatch):
    monkeypatch.setattr(tokenizer, "padding_side", "left")
    # One width for all, so that JAX compiles once.
    model = tiny_model("llama" if kind == "nf4" else kind, tokenizer)
    model = in_four_bits(model) if kind == "nf4" else model
    for call in calls:
        with left_as_it_was(model):
            call(model)
