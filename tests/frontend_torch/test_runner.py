"""The runner against plain passes: one text, one edit and the whole model at a time."""

import threading
from contextlib import ExitStack

import pytest
import torch
from helpers import FAMILIES, KINDS, tiny_model

import frontend_torch as ft
from frontend_torch import Site
from frontend_torch.metrics import last_columns
from frontend_torch.passes import routes
from frontend_torch.passes.batching import shared_starts
from frontend_torch.passes.hooks import at_layer

START = (0, *range(20, 32))
ROWS = [(*START, 40, 41, 42), (*START, 50, 51, 52, 53, 54), (*START, 60, 61, 62)]
WATCHED = torch.tensor([7, 90, 33])
INNER = [Site.head(1, 2), Site.heads(2), Site.attention(1), Site.neurons(3), Site.mlp(3)]


def watched(columns):
    return ft.Metric(lambda output: output.logits, columns, vocabulary=WATCHED)


def random_edits(model, site, count=3):
    generator, width = torch.Generator().manual_seed(0), ft.site_width(model, site)
    read, write = torch.linalg.qr(torch.randn(2, count, width, 2, generator=generator)).Q
    return ft.Edits.ablations(read, write, torch.randn(width, generator=generator))


def plain(model, job, rows, columns):
    def hook(one, text, edit):
        def change(h):
            e, h, at = one.edits, h.clone(), list(one.columns[text])
            x = h[0, at] - (0 if one.source is None else one.source[text][at])
            moved = (x @ e.read[edit] - e.offset[edit]) @ e.write[edit].T
            h[0, at] -= moved + (0 if e.gate is None else e.gate[edit] * x)
            return h

        return ft.at_site(model, one.site, change)

    def logits(text, edit):
        with torch.no_grad(), ExitStack() as stack:
            for one in job:
                stack.enter_context(hook(one, text, edit))
            return model.hf(input_ids=torch.tensor([rows[text]]), use_cache=False).logits[0]

    edits = range(len(job[0].edits) if job else 1)
    return torch.stack(
        [
            torch.stack([logits(i, e)[list(at)][:, WATCHED].mean(0) for e in edits])
            for i, at in enumerate(columns)
        ]
    )


def assert_plain(model, jobs, rows=ROWS, columns=None):
    columns = columns or last_columns(rows)
    for job, ours in zip(jobs, ft.Runner(model, rows).measure(jobs, watched(columns)), strict=True):
        torch.testing.assert_close(ours, plain(model, job, rows, columns), atol=3e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_edits_at_any_site_and_position_equal_plain_passes(tiny, kind):
    model = tiny(kind)
    inner = [s for s in INNER if kind in FAMILIES and (kind, s.kind) != ("mixtral", "neurons")]
    jobs = [
        [ft.Intervention(site, random_edits(model, site, 2), [[len(r) - 2] for r in ROWS])]
        for site in (Site.residual(2), *inner)
    ]
    assert_plain(model, [[], *jobs])
    assert kind not in FAMILIES or (routes.can_share(model) and routes.can_trim(model))


def test_patches_at_several_sites_read_at_several_positions(tiny):
    model, twins = tiny(), [(0, *(t + 100 for t in row[1:])) for row in ROWS]
    sources = ft.capture_streams(model, twins, [Site.heads(1), Site.mlp(2)])
    gates = torch.eye(4).repeat_interleave(8, 1)
    job = [
        ft.Intervention(site, ft.Edits.patches(gates), [[3, 9], [5], []], stream.states)
        for site, stream in sources.items()
    ]
    assert_plain(model, [job], columns=[[9, 11], [14], [2, 3, 4]])


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "opt"])
def test_sites_hold_what_the_block_adds(tiny, family):
    model = tiny(family)
    writes = [Site.head_write(1, h) for h in range(4)]
    sites = [1, 2, Site.attention(1), Site.mlp(1), Site.heads(1), Site.head(1, 3), *writes]
    read = {s: x.states[1] for s, x in ft.capture_streams(model, ROWS, sites).items()}
    torch.testing.assert_close(read[1] + read[sites[2]] + read[sites[3]], read[2])
    torch.testing.assert_close(read[Site.heads(1)][:, 24:], read[Site.head(1, 3)])
    if family != "gemma2":  # which norms the sum
        torch.testing.assert_close(sum(read[s] for s in writes), read[sites[2]])


def test_what_rows_share_runs_once(tiny):
    model, tokens = tiny(), []
    job = [
        ft.Intervention(
            Site.residual(2), random_edits(model, Site.residual(2), 50), last_columns(ROWS)
        )
    ]
    with model.blocks[2].attn.register_forward_hook(lambda m, a, o: tokens.append(o[0].shape)):
        for _ in range(2):  # the first use tries the fast routes
            tokens.clear()
            ft.Runner(model, ROWS).measure([job], watched(last_columns(ROWS)))
    assert sum(shape[0] * shape[1] for shape in tokens) == len(START) + 3 * 5 + 3 * 50


def test_each_long_start_gets_its_own_group():
    rows = [(0, 5, *[start] * 30, i) for start in (1, 2) for i in range(10, 20)] + [(0, 9, 9)]
    assert shared_starts(rows, 100) == [(32, [*range(10)]), (32, [*range(10, 20)]), (0, [20])]


def test_a_batch_is_halved_when_memory_runs_out(tokenizer):
    model = tiny_model("llama", tokenizer)

    def limit(module, args):
        if len(args[0]) > 2:
            raise torch.OutOfMemoryError

    model.blocks[3].register_forward_pre_hook(limit)
    site = Site.residual(1)
    assert_plain(model, [[ft.Intervention(site, random_edits(model, site, 5), [[1]] * 3)]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_long_neighbour_does_not_change_the_rotary_table(tokenizer, dtype):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    model = tiny_model("phi3", tokenizer, original_max_position_embeddings=16, rope_scaling=rope)
    model.hf.to(dtype)
    assert routes.can_pad(model, 16) and not routes.can_pad(model, 17)
    if dtype == torch.float32:
        site = Site.residual(2)
        assert_plain(model, [[ft.Intervention(site, random_edits(model, site), [[14]] * 3)]])


def test_gradients_reach_an_edit_through_remembered_passes(tiny):
    model, shift = tiny("llama"), torch.zeros(1, 1, 32, requires_grad=True)
    runner, metric = ft.Runner(model, ROWS, remember=True), watched(last_columns(ROWS))

    def value(vector, **options):
        job = [ft.Intervention(Site.residual(2), ft.Edits.shifts(vector), [[14]] * 3)]
        return runner.measure([job], metric, **options)[0][..., 0].sum()

    value(shift, gradients=True).backward()
    step = 0.01 * torch.eye(32)[None, :1]
    slope = (value(step) - value(-step)) / 0.02
    assert float(shift.grad[0, 0, 0]) == pytest.approx(float(slope), rel=0.02)
    assert all(p.grad is None and p.requires_grad for p in model.hf.parameters())


def test_a_hook_does_not_reach_another_threads_pass(tiny):
    model, ids, seen = tiny(), torch.tensor(ROWS[:1]), []
    clean = model.hf(ids).logits
    with at_layer(model, 2, lambda h: -h):
        thread = threading.Thread(target=lambda: seen.append(model.hf(ids).logits))
        thread.start()
        thread.join()
        assert not torch.allclose(model.hf(ids).logits, clean)
    assert torch.equal(seen[0], clean)


@pytest.mark.parametrize(
    ("site", "message"),
    [(Site.head(1, 4), "heads 0 to 3"), (Site.mlp(4), "blocks 0 to 3"), (Site.neurons(0), "mlp.0")],
)
def test_a_site_that_the_model_lacks_is_named(tiny, site, message):
    with pytest.raises(ValueError, match=message):
        ft.site_width(tiny("mixtral"), site)
    assert Site.parse(str(site)) == site


def test_a_users_hook_on_one_position_sees_whole_texts(tokenizer):
    model, site = tiny_model("gpt2", tokenizer), Site.residual(1)

    def push(module, args, states):
        states[:, 9] += 1  # which fails on the short texts of a trial

    model.blocks[2].register_forward_hook(push)
    assert_plain(model, [[ft.Intervention(site, random_edits(model, site), last_columns(ROWS))]])


def test_trials_are_made_again_after_training(tokenizer):
    model, site = tiny_model("llama", tokenizer), Site.residual(1)
    job = [ft.Intervention(site, random_edits(model, site), [range(15)] * 3)]
    for step in (torch.nn.init.zeros_, torch.nn.init.normal_):
        step(model.blocks[3].self_attn.o_proj.weight)
        assert_plain(model, [job])
