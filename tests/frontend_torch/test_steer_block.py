"""`steer` around the user's own calls: compiled models, threads and recurrent states."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from helpers import tiny_model
from transformers import TextIteratorStreamer

import frontend_torch as ft
from frontend_torch.sites import Site

IDS = torch.tensor([[5, 6, 7, 8]])
OPTIONS = {"input_ids": IDS, "attention_mask": torch.ones_like(IDS), "max_new_tokens": 4}


def push(seed, positions="both"):
    vector = 3 * torch.randn(1, 1, 32, generator=torch.Generator().manual_seed(seed))
    return {ft.Reach(Site.residual(2), positions): ft.Edits.shifts(vector)}


def ours(model, steering):
    return ft.generate(model, [tuple(IDS[0].tolist())], steering, ft.Decoding(4))[0][0].tokens


def new(output):
    return tuple(output[0, IDS.shape[1] :].tolist())


def theirs(model):
    return new(model.hf.generate(**OPTIONS))


@pytest.mark.parametrize("family", ["mamba", "rwkv", "lfm2", "lora"])
def test_generate_is_steered_whatever_state_the_model_carries(tiny, family):
    model, steering = tiny(family), push(0, "continuation")
    with ft.steer(model, steering):
        found = theirs(model)
    assert found == ours(model, steering) != ours(model, {})


@pytest.mark.parametrize("layer", [1, 2, 3])
def test_our_own_decoding_inside_a_block_is_steered_once(tiny, layer):
    model, prompts = tiny("llama"), [(*range(40, 90), *range(5, n)) for n in (6, 9)]
    inner = {ft.Reach(Site.residual(layer)): ft.Edits.shifts(torch.eye(2, 32)[:, None])}
    with ft.steer(model, push(0)):
        found = ft.generate(model, prompts, inner, ft.Decoding(4))
    outer = {reach: ft.Edits.join([e, e]) for reach, e in push(0, "prompt").items()}
    outer |= {reach: ft.Edits.join([e, e]) for reach, e in push(0, "continuation").items()}
    assert found == ft.generate(model, prompts, outer | inner, ft.Decoding(4))


def test_code_compiled_before_or_during_a_block_is_steered_only_there(tokenizer):
    model, runs = tiny_model("llama", tokenizer, num_hidden_layers=2), []

    def backend(graph, inputs):
        return lambda *args: runs.append(1) or graph.forward(*args)

    with torch.no_grad():
        with ft.steer(model, push(0)):
            expected = model.hf(IDS).logits
            during = torch.compile(model.hf, backend=backend)
            assert torch.equal(during(IDS).logits, expected)
        plain = during(IDS).logits
        with ft.steer(model, push(0)):
            assert torch.equal(during(IDS).logits, expected)
        runs.clear()
        assert torch.equal(during(IDS).logits, plain) and runs
        assert torch.allclose(plain, model.hf(IDS).logits) and not torch.allclose(plain, expected)


def test_each_thread_gets_its_own_edits(tiny):
    model, together = tiny("llama"), threading.Barrier(4, timeout=60)
    expected = [ours(model, steering) for steering in (push(0), push(1), push(2), {})]
    assert len(set(expected)) == 4

    def in_a_block(seed):
        together.wait()
        with ft.steer(model, push(seed)):
            together.wait()
            found = {theirs(model) for _ in range(3)}
            together.wait()
        return found

    def outside(run):
        together.wait(), together.wait()
        found = {run() for _ in range(3)}
        together.wait()
        return found

    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(in_a_block, seed) for seed in (0, 1)]
        runs += [pool.submit(outside, partial(ours, model, push(2)))]
        runs += [pool.submit(outside, partial(theirs, model))]
        assert [run.result() for run in runs] == [{tokens} for tokens in expected]
    assert "generate" not in vars(type(model.hf))
    assert not model.decoder._forward_pre_hooks


@pytest.mark.parametrize("family", ["llama", "lora"])
def test_generate_handed_to_another_thread_is_steered(tiny, family):
    model, steering = tiny(family), push(0, "continuation")
    expected, plain = ours(model, steering), ours(model, {})
    with ThreadPoolExecutor(1) as old, ThreadPoolExecutor(1) as young:
        old.submit(int).result()
        with ft.steer(model, steering):
            handed = model.hf.generate
            assert new(young.submit(handed, **OPTIONS).result()) == expected != plain
            assert new(old.submit(handed, **OPTIONS).result()) == expected
            assert old.submit(theirs, model).result() == plain
        # A thread may start late, or outlive the block.
        assert new(young.submit(handed, **OPTIONS).result()) == expected
        assert new(handed(**OPTIONS)) == plain


def test_a_new_thread_that_would_generate_unsteered_is_refused(tiny):
    model = tiny("llama")
    streamer, unbound = TextIteratorStreamer(model.tokenizer, True, 60), model.hf.generate
    plain, logits = theirs(model), model.hf(IDS).logits

    def on_purpose():
        with ft.steer(model, {}):
            return theirs(model)

    with ft.steer(model, push(0)), ThreadPoolExecutor(1) as pool:
        for call in (partial(theirs, model), partial(unbound, **OPTIONS, streamer=streamer)):
            with pytest.raises(ValueError, match="would generate unsteered"):
                pool.submit(call).result()
        assert "".join(streamer) == ""
        assert pool.submit(on_purpose).result() == plain
        assert torch.equal(pool.submit(model.hf, IDS).result().logits, logits)
