"""Faults that users of similar tools met, and that no one package's tests cover."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from helpers import rounded_products, sine, tiny_model

import core_jax
import frontend_torch as ft
import sheaflens as sl
from frontend_torch.lens.weights import token_paths
from frontend_torch.lens.writes import record_writes

PACKAGES = ("bridge", "core_jax", "frontend_torch", "sheaflens")
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
PAIRS = sl.read_pairs()[:60]
ROWS = [(0, 5, 9, 14, 30, 7, 8, 21), (0, 11, 12, 13, 2, 40, 41, 42)]  # twice a sliding window
SHIFT = ft.Edits.shifts(torch.ones(1, 1, 32))


def test_a_sink_in_mid_text_leaves_the_subspaces_unchanged(tokenizer):
    """At layer 0 of a rotary model, a token's state does not depend on its neighbours."""
    model = tiny_model("llama", tokenizer)
    model.hf.get_input_embeddings().weight.data[tokenizer.eos_token_id] = 200
    planted = [(a.replace(" ", "</s> ", 1), b) for a, b in PAIRS]
    clean, sound = (sl.decompose(model, pairs, 0, k=16) for pairs in (PAIRS, planted))
    paper = sl.decompose(model, planted, 0, k=16, protocol="paper")
    assert max(sine(sound.h0, clean.h0), sine(sound.h1, clean.h1)) < 1e-2
    assert sine(paper.h1, clean.h1) > 0.5


def test_nan_names_the_layer_and_the_one_text_that_has_it(tokenizer):
    model = tiny_model("llama", tokenizer)
    model.hf.get_input_embeddings().weight.data[tokenizer.eos_token_id] = torch.nan
    with pytest.raises(ValueError, match=r"Layer 1 is inf or NaN on the text .*Bad"):
        sl.activations(model, ["A good and rather longer text.", "Bad</s> text."], 1)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_replay_with_no_edit_gives_the_models_own_logits(tiny, family):
    model, ids = tiny(family), torch.tensor(ROWS)
    job = [ft.Intervention(ft.Site.residual(2), ft.Edits.nothing(32), [[0], [0]])]
    metric = ft.Metric(
        lambda output: output.logits.unsqueeze(2).expand(-1, -1, 8, -1, -1), [range(8)] * 2
    )
    logits = ft.Runner(model, ROWS).measure([job], metric)[0][:, 0]
    torch.testing.assert_close(logits, model.hf(ids).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("family", "kind"), [("llama", torch.Tensor), ("bloom", tuple)])
def test_steering_edits_every_row_of_a_tensor_or_a_tuple(tiny, family, kind):
    model, outputs, inputs = tiny(family), [], []
    with (
        model.blocks[1].register_forward_hook(lambda _, __, output: outputs.append(output)),
        model.blocks[2].register_forward_pre_hook(lambda _, args: inputs.append(args[0])),
    ):
        model.hf(torch.tensor(ROWS))
        with ft.steer(model, {ft.Reach(ft.Site.residual(2), skip_sinks=False): SHIFT}):
            model.hf(torch.tensor(ROWS))
    assert isinstance(outputs[0], kind)
    torch.testing.assert_close(inputs[1], inputs[0] + 1)


USES = {
    "capture": lambda model, stream: ft.capture_pooled(model, ROWS, [1, 4]),
    "replay": lambda model, stream: ft.edit_effects(model, stream, SHIFT),
    "generate": lambda model, stream: ft.generate(
        model, ROWS, {ft.Reach(ft.Site.residual(2)): SHIFT}, ft.Decoding(2)
    ),
    "sites": lambda model, stream: record_writes(
        model, ROWS, [(ft.Site.heads(1), (2, 3))], passes=1
    ),
    "paths": lambda model, stream: token_paths(model, [3], [5, 6]),
}


@pytest.mark.parametrize("use", USES)
def test_an_interrupt_in_any_pass_leaves_the_model_as_it_was(tokenizer, use):
    model, ids = tiny_model("gpt2", tokenizer), torch.tensor(ROWS)
    stream, logits = ft.capture_streams(model, ROWS, [2])[2], model.hf(ids).logits
    countdown = 0

    def foreign(*_):
        nonlocal countdown
        if (countdown := countdown - 1) == 0:
            raise KeyboardInterrupt

    def state():
        hooks = [(*m._forward_hooks, *m._forward_pre_hooks, *vars(m)) for m in model.hf.modules()]
        return hooks, [p.requires_grad for p in model.hf.parameters()]

    model.blocks[3].register_forward_pre_hook(foreign)
    before = state()
    USES[use](model, stream)  # the first use makes checks that later ones skip
    countdown = 0
    USES[use](model, stream)
    passes = -countdown
    for step in range(passes):
        countdown = step + 1
        with pytest.raises(KeyboardInterrupt):
            USES[use](model, stream)
        assert state() == before and torch.equal(model.hf(ids).logits, logits)
    assert passes and countdown == -1


@pytest.mark.parametrize("device", ["meta", *DEVICES])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_vector_follows_the_activations_device_and_dtype(device, dtype):
    states = torch.ones(2, 3, 32, dtype=dtype, device=device)
    edits = ft.Edits.shifts(torch.ones(1, 1, 32, dtype=torch.float64))
    edited = ft.Reach(ft.Site.residual(1)).edit(
        edits, states, torch.arange(3)[None], torch.ones(3, dtype=bool)
    )
    assert (edited.device, edited.dtype) == (states.device, dtype)
    assert edited.is_meta or edited[:, :, 0].tolist() == [[1, 2, 2]] * 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("budget", [40, 1000])
def test_an_empty_edit_of_a_4_bit_model_has_no_effect_in_any_batch(model_folder, device, budget):
    options = {"quantize": "nf4", "dtype": "bfloat16", "token_budget": budget}
    model = ft.load_model(model_folder, device_map=device, **options)
    stream = ft.capture_streams(model, [*ROWS, ROWS[0][:5]], [2])[2]
    effects = ft.edit_effects(model, stream, ft.Edits.join([SHIFT, ft.Edits.nothing(32)] * 3))
    assert effects[:, 1::2].max() < 1e-6 and effects[:, ::2].min() > 1e-3


def test_stored_results_survive_later_writes_in_torch(tokenizer):
    model, seen = tiny_model("gpt2", tokenizer), []
    with model.blocks[1].register_forward_hook(lambda _, __, output: seen.append(output)):
        x, dec = sl.activations(model, PAIRS[0], pooling="last"), sl.decompose(model, PAIRS, k=16)
        vector = sl.steering_vector(model, dec, target=PAIRS[0], source=PAIRS[1])
    stored = [x, vector.vector, *jax.tree.leaves(dec)]
    expected = [np.array(array) for array in stored]
    sl.generate(model, ["The cat"], steering=vector, max_new_tokens=2)
    for tensor in (*seen, *model.hf.parameters()):
        tensor.data.zero_()
    sl.activations(model, PAIRS[1], pooling="last")
    for array, copy in zip(stored, expected, strict=True):
        np.testing.assert_array_equal(array, copy)


def test_no_module_starts_a_backend_or_forks_when_imported():
    code = f"""
import importlib, os, pkgutil
os.register_at_fork(before=lambda: print("forked"))
for name in {PACKAGES}:
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, name + "."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
import torch
from jax._src import xla_bridge
print(xla_bridge.backends_are_initialized(), torch.cuda.is_initialized())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\n"


def test_nothing_forks():
    """A fork copies the locks of JAX's threads without the threads, and hangs."""
    forking = {"fork", "forkpty", "multiprocessing", "ProcessPoolExecutor", "DataLoader", "joblib"}
    root = Path(core_jax.__file__).parents[1]
    for path in (path for package in PACKAGES for path in (root / package).rglob("*.py")):
        tree = ast.parse(path.read_text("utf-8"))
        fields = (getattr(n, f, None) for n in ast.walk(tree) for f in ("attr", "name", "module"))
        assert not forking & {part for text in fields if text for part in text.split(".")}, path


def test_a_product_outside_a_kernel_is_noticed():
    """tests/sheaflens/conftest.py holds every study to this."""
    x = jax.numpy.ones((7, 3))
    with rounded_products() as places:
        core_jax.overlap(x, x)
        assert not places
        inspect.unwrap(core_jax.overlap)(x, x)
    assert [place.name for place in places] == ["overlap"]


@pytest.mark.parametrize("clusters", [None, np.arange(30) // 3])
def test_a_ratio_of_equal_data_gives_a_point(clusters):
    x, y = np.full((2, 30), [[3], [2]], np.float32)
    found = core_jax.bootstrap_ratio(x, y, key=jax.random.key(0), clusters=clusters)
    assert found.low == found.estimate == found.high == 1.5
