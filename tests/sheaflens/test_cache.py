import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import counted_passes, run_cli, tiny_model, tiny_tokenizer, with_adapter

import sheaflens as sl
from frontend_torch.loading.digest import digest, row_sums
from frontend_torch.passes.hooks import at_layer
from sheaflens.running.identity import model_identity, same_model

TEXTS = ["The cat sat on the mat.", "Something else entirely."]


def test_a_second_reading_makes_no_pass(tiny, tmp_path):
    expected = sl.activations(tiny(), TEXTS)
    with sl.ActivationCache(tmp_path).use():
        sl.activations(tiny(), TEXTS)
        with counted_passes(tiny()) as passes:
            np.testing.assert_array_equal(sl.activations(tiny(), TEXTS[::-1]), expected[::-1])
    assert not passes


def test_everything_that_changes_the_numbers_changes_the_key(tokenizer, tmp_path):
    model = tiny_model("llama", tokenizer)

    def check(model, texts=TEXTS, **options):
        with sl.ActivationCache(tmp_path).use():
            cached = sl.activations(model, texts, **options)
        np.testing.assert_array_equal(cached, sl.activations(model, texts, **options))

    for options in ({}, {"layer": 1}, {"pooling": "last"}, {"protocol": "paper"}):
        check(model, **options)
    check(model, TEXTS[:1])
    check(sl.Model(model.hf, tiny_tokenizer(adds_bos=True)), protocol="paper")
    check(tiny_model("llama", tokenizer, rms_norm_eps=0.1))
    with at_layer(model, 1, lambda h: h + 1):
        check(model)
    with torch.no_grad():
        model.blocks[0].mlp.up_proj.weight[3, 5] += 1
    check(model)
    model.hf.bfloat16()
    check(model)


def fused_step(model, patch):
    optimiser = torch.optim.AdamW(model.blocks[0].parameters(), lr=0.1, fused=True)
    model.hf(torch.tensor([[3, 4, 5]])).logits.sum().backward()
    optimiser.step()


def one_embedding_row(model, patch):
    """The short pass uses no such token."""
    model.hf.get_input_embeddings().weight.data[model.tokenizer(TEXTS[0]).input_ids[1]] *= -1


def other_adapter(model, patch):
    model.hf.set_adapter("other")


def no_adapter(model, patch):
    model.hf.disable_adapter_layers()


def patched_function(model, patch):
    patch.setattr(transformers.models.llama.modeling_llama, "rotate_half", torch.zeros_like)


def forward_for_long_texts(model, patch):
    mlp = model.blocks[0].mlp
    mlp.forward = lambda x, own=mlp.forward: own(x) * (x.shape[1] <= 8)


@pytest.mark.parametrize(
    "change",
    [
        fused_step,
        one_embedding_row,
        other_adapter,
        no_adapter,
        patched_function,
        forward_for_long_texts,
    ],
)
def test_a_changed_model_is_read_again_and_cannot_resume(tokenizer, change, monkeypatch):
    model = with_adapter(tiny_model("llama", tokenizer))
    model.hf.add_adapter("other", model.hf.peft_config["default"])
    started = json.loads(json.dumps(model_identity(model)))
    with sl.ActivationCache().use():
        before = sl.activations(model, TEXTS)
        assert same_model(started, model_identity(model))
        change(model, monkeypatch)
        cached = sl.activations(model, TEXTS)
    np.testing.assert_array_equal(cached, sl.activations(model, TEXTS))
    assert not np.allclose(cached, before, atol=1e-3)
    if change is forward_for_long_texts:
        with pytest.raises(sl.InputError, match="replaced forward"):
            model_identity(model)
    else:
        assert not same_model(started, model_identity(model))


def test_use_and_rounding_leave_a_model_the_same(tokenizer):
    model = tiny_model("lora", tiny_tokenizer())
    key, started = digest(model), model_identity(model)
    with model.hf.train().disable_adapter():
        assert digest(model) != key
    model.hf(torch.tensor([[3, 4]]), output_hidden_states=True)
    model.tokenizer(TEXTS, padding=True)
    model.blocks[0].forward = model.blocks[0].forward
    started["behaviour"]["logits"][0] += 1e-5
    assert digest(model) == key and same_model(started, model_identity(model))
    model.blocks[0].table = torch.ones(2)  # neither a parameter nor a buffer
    assert digest(model) != key


def test_a_gpus_checksum_sees_one_bit_a_swap_and_a_negated_column():
    weights = torch.randn(6, 1000, generator=torch.Generator().manual_seed(0))
    changed = [weights.clone() for _ in range(3)]
    changed[0].view(torch.int32)[-1, -1] ^= 1
    changed[1][[0, 1]] = weights[[1, 0]]
    changed[2][:2, 1] *= -1
    sums = [row_sums(w.view(-1).view(torch.uint8)) for w in (weights, weights + 0, *changed)]
    assert [torch.equal(sums[0], other) for other in sums[1:]] == [True, False, False, False]


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-5], lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda b: b""]
)
def test_a_damaged_entry_is_read_again(tiny, tmp_path, damage):
    with sl.ActivationCache(tmp_path).use():
        first = sl.activations(tiny(), TEXTS)
        (entry,) = tmp_path.iterdir()
        entry.write_bytes(damage(whole := entry.read_bytes()))
        np.testing.assert_array_equal(sl.activations(tiny(), TEXTS), first)
    assert entry.read_bytes() == whole


def test_a_full_disk_costs_only_time(tiny, tmp_path, monkeypatch):
    def full(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with sl.ActivationCache(tmp_path).use(), pytest.warns(match="not being cached"):
        assert sl.activations(tiny(), TEXTS).shape == (2, 32)
    assert not any(tmp_path.iterdir())


def test_the_least_recently_used_go_first_and_clearing_spares_other_files():
    cache, entry = sl.ActivationCache(limit_gb=20e-6), {"x": np.zeros(1000)}
    for age, key in enumerate("ab"):
        cache.put(key, entry)
        os.utime(cache._path(key), (age, age))
    cache.get("a")
    cache.put("c", entry)
    assert [key for key in "abc" if cache.get(key)] == ["a", "c"] and cache.size() <= 20_000
    (notes := cache.folder / "notes.txt").touch()
    assert run_cli("cache", "--clear") == 0
    assert list(cache.folder.iterdir()) == [notes]


def test_users_of_one_cache_never_see_part_of_an_entry(tmp_path):
    def use(worker):
        cache = sl.ActivationCache(tmp_path, limit_gb=300e-6)
        for step in range(100):
            cache.put(str((step + worker) % 5), {"x": np.full(10_000, (step + worker) % 5)})
            assert (found := cache.get(str(step % 5))) is None or (found["x"] == step % 5).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, range(4)))


def test_compiled_code_is_kept_for_the_next_process_and_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("SHEAFLENS_CACHE", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    code = """
from sheaflens.running.compiled import keep_compiled_code
keep_compiled_code()
import jax
jax.monitoring.register_event_listener(lambda event, **_: print(event))
jax.jit(lambda x: x + 1)(1.0)
"""
    runs = [subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(2)]
    assert ["cache_hits" in events for events in runs] == [False, True]
    assert run_cli("cache", "--clear") == 0
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
