"""Patching of nodes and edges, and attribution, against plain hooks on unmodified models."""

from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from helpers import FAMILIES, LLAMA_LIKE, lens_model, tiny_model

from frontend_torch import Model, Site
from frontend_torch.answers import Answers
from frontend_torch.contrast import Contrast
from frontend_torch.edges import circuits
from frontend_torch.edges.attribution import attribute
from frontend_torch.edges.circuits import split_model, with_edges
from frontend_torch.passes.anatomy import parts
from frontend_torch.patching import circuit_job, each_node, one_at_a_time, patched
from frontend_torch.texts.spans import align

TOKENS = [(0, 5, 9, 14, 30, 7, 8), (0, 11, 12, 13, 2)]
TWINS = [(0, 5, 9, 21, 30, 7, 8), (0, 17, 12, 19, 2)]
RIGHT, WRONG = 4, 6
NONE = np.zeros(0, int)
EVERY_FAMILY = [*FAMILIES, "serial_neox", "lora", "nf4"]


def close(found, expected, tolerance=2e-4):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance)


def contrast_of(model, twins=TWINS, right=((RIGHT,),), wrong=((WRONG,),)):
    answers = Answers([right] * 2, [wrong] * 2)
    tokens = [TOKENS[i] + tail for i, tail in answers.rows]
    ends = [len(TOKENS[i]) - 1 for i, _ in answers.rows]
    others = twins and [twins[i] + tail for i, tail in answers.rows]
    aligned = list(map(align, tokens, others or tokens))
    owners = [i for i, _ in answers.rows]
    return Contrast(model, tokens, ends, owners, answers.logit_difference(ends), others, aligned)


def metric(model, tokens):
    with torch.no_grad():
        logits = model.hf(input_ids=torch.tensor([tokens])).logits[0, -1]
    return float(logits[RIGHT] - logits[WRONG])


def plain_patch(model, row, cells):
    """One prompt's metric, with the twin's value at each (block, head or None, columns)."""
    saved, blocks = {}, [parts(model, block) for block in range(4)]

    def swap(i, x):
        _, head, columns = cells[i]
        flat = x.reshape(len(TOKENS[row]), -1).clone()
        size = flat.shape[1] // 4
        own = slice(None) if head is None else slice(head * size, (head + 1) * size)
        flat[columns, own] = saved.setdefault(i, flat.clone())[columns, own]
        return flat.view_as(x)

    with ExitStack() as stack:
        for i, (block, head, _) in enumerate(cells):
            found = blocks[block]
            if head is None:
                hook = found.mlp.register_forward_hook(lambda _, __, y, i=i: swap(i, y))
            else:
                hook = found.output.register_forward_pre_hook(lambda _, x, i=i: swap(i, x[0]))
            stack.enter_context(hook)
        metric(model, TWINS[row])
        return metric(model, TOKENS[row])


@pytest.fixture(scope="module")
def built(tokenizer):
    @cache
    def build(family):
        model = lens_model(family, tokenizer)
        return model, split_model(model)

    return build


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_patching_a_node_equals_plain_hooks(built, family):
    model, _ = built(family)
    found = each_node(contrast_of(model))
    for block, head in ((0, 1), (1, None), (2, 3), (3, 0), (3, None)):
        expected = [plain_patch(model, row, [(block, head, slice(None))]) for row in (0, 1)]
        close(found[:, block, -1 if head is None else head], expected)


def test_a_circuit_at_positions_equals_plain_hooks(built):
    """In the second prompt, both positions are the same token."""
    model, _ = built("gpt2")
    contrast, places = contrast_of(model), {"mark": [3, 4], "end": [6, 4]}
    members = {name: torch.zeros(1, 4, 5, dtype=torch.bool) for name in (None, *places)}
    members["mark"][0, 1, 2] = members["end"][0, 1, 0] = members[None][0, 2, 1] = True
    heads_only = torch.tensor([True] * 4 + [False])
    jobs = [circuit_job(contrast, members, places, kinds) for kinds in (None, heads_only)]
    removed, kept = patched(contrast, jobs)
    for row, tokens in enumerate(TOKENS):
        every = [*range(len(tokens))]
        inside = {(1, 2): [places["mark"][row]], (1, 0): [places["end"][row]], (2, 1): every}
        outside = [
            (*head, [t for t in every if t not in inside.get(head, ())])
            for head in np.ndindex(4, 4)
        ]
        close(removed[row, 0], plain_patch(model, row, [(*h, at) for h, at in inside.items()]))
        close(kept[row, 0], plain_patch(model, row, outside))


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_all_edges_or_none_give_the_clean_or_the_corrupt_model(built, family):
    model, split = built(family)
    every = np.arange(len(split.graph))
    some = np.random.default_rng(0).random(len(every)) < 0.5
    asked = [(every, True), (NONE, False), (NONE, True), (every, False)]
    asked += [(every[some], True), (every[~some], False)]
    for twins in (TWINS, [TWINS[0][:3] + TWINS[0][4:], (0, 3, *TWINS[1][1:])]):
        found = with_edges(split, contrast_of(model, twins), asked, "")
        ends = [[metric(model, rows[i]) for rows in (TOKENS, TOKENS, twins, twins)] for i in (0, 1)]
        close(found[:, :4], ends)
        close(found[:, 4], found[:, 5])


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_edge_scores_equal_finite_differences(built, family, monkeypatch):
    """The patched pass is given a small step along one edge, in place of the whole change."""
    model, split = built(family)
    graph, contrast, step = split.graph, contrast_of(model), 0.01
    scores = attribute(split, contrast, [0])[0].edges
    ends = ["input->a0.h1<q>", "m0->a2.h3<k>", "a0.h2->a1.h0<v>", "a1.h1->a3.h1<k>", "a1.h0->m2"]
    edges = np.array(list(map(graph.find, [*ends, "a2.h1->logits"])))
    start, sides = circuits._Pass.__init__, []
    for sign in (step, -step):

        def scaled(self, *arguments, sign=sign):
            start(self, *arguments)
            self.chosen *= sign

        monkeypatch.setattr(circuits._Pass, "__init__", scaled)
        sides.append(with_edges(split, contrast, [(edge[None], False) for edge in edges], ""))
    np.testing.assert_allclose(scores[:, edges], (sides[0] - sides[1]) / (2 * step), 0.02, 4e-4)


def test_one_query_heads_keys_are_patched_as_plain_hooks_would(built):
    """Heads 2 and 3 share their keys, yet only head 3 is to get the twin's write of MLP 0."""
    model, split = built("llama")
    block, seen = model.blocks[2], []
    attention = block.self_attn
    with ExitStack() as stack:
        stack.enter_context(model.blocks[0].mlp.register_forward_hook(lambda *a: seen.append(a[2])))
        stack.enter_context(block.register_forward_pre_hook(lambda _, x: seen.append(x[0])))
        metric(model, TWINS[0]), metric(model, TOKENS[0])
    twins_write, _, write, stream = seen
    normed = block.input_layernorm(stream - write + twins_write)
    with (
        attention.k_proj.register_forward_pre_hook(lambda *_: normed),
        attention.o_proj.register_forward_pre_hook(lambda _, x: seen.append(x[0])),
    ):
        metric(model, TOKENS[0])
    with attention.o_proj.register_forward_pre_hook(
        lambda _, x: torch.cat([x[0][..., :24], seen[-1][..., 24:]], 2)
    ):
        expected = metric(model, TOKENS[0])
    edge = np.array([split.graph.find("m0->a2.h3<k>")])
    assert abs(expected - metric(model, TOKENS[0])) > 0.003
    close(with_edges(split, contrast_of(model), [(edge, False)], "")[0, 0], expected, 2e-5)


@pytest.mark.parametrize("right", [((RIGHT,),), ((3, 8), (9, 9, 2))])
def test_integrated_scores_add_up_to_the_whole_change(built, right):
    """Answers of several tokens take several rows, whose gradients mix."""
    model, split = built("gpt2")
    contrast, senders = contrast_of(model, right=right), split.graph.ends[0]
    found = attribute(split, contrast, [40])[0]
    clean, corrupt = with_edges(split, contrast, [(NONE, False), (NONE, True)], "").T
    close(clean, patched(contrast, [[]])[0][:, 0])
    close(found.edges[:, senders == 0].sum(1), corrupt - clean, 0.08)
    by_node = [np.bincount(senders, row)[1:] for row in found.edges]
    close([nodes.sum(0).numpy() for nodes in found.nodes], by_node)


def test_batches_change_no_score(built):
    model, split = built("llama")
    solo = Model(model.hf, model.tokenizer, token_budget=1)
    found = [attribute(s, contrast_of(s.model), [2])[0].edges for s in (split, split_model(solo))]
    close(*found)
    close(each_node(contrast_of(model)), each_node(contrast_of(solo)))


def test_without_twins_the_mean_at_the_same_distance_from_the_end_stands_in(built):
    model, split = built("llama")
    contrast, ends = contrast_of(model, None), []
    with model.blocks[-1].register_forward_hook(lambda *a: ends.append(a[2][0, -1])):
        clean = [metric(model, tokens) for tokens in TOKENS]
    logits = model.hf.lm_head(model.decoder.norm(sum(ends) / 2)).detach()
    expected = [float(logits[RIGHT] - logits[WRONG])] * 2
    close(patched(contrast, [one_at_a_time([Site.residual(4)])])[0][:, 0], expected)
    every = np.arange(len(split.graph))
    close(with_edges(split, contrast, [(NONE, True), (every, True)], "").T, [expected, clean])


def test_relabelling_heads_moves_both_ends_of_an_edge(built):
    graph = built("gpt2")[1].graph
    edges = np.array([graph.find(n) for n in ("a0.h1->a2.h3<v>", "m0->m1", "a3.h0->logits")])
    moved = graph.relabelled(edges, (np.arange(4) + np.arange(1, 5)[:, None] % 3) % 4)
    assert list(map(graph.name, moved)) == ["a0.h2->a2.h3<v>", "m0->m1", "a3.h1->logits"]


def test_layouts_that_cannot_be_split_are_refused_with_the_reason(tokenizer):
    sizes = {"kv_lora_rank": 12, "q_lora_rank": 12, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8}
    config = transformers.AutoConfig.for_model(
        "deepseek_v3",
        **LLAMA_LIKE | {"num_key_value_heads": 4},
        **sizes,
        v_head_dim=8,
        vocab_size=40,
        first_k_dense_replace=4,
    )
    latent = Model(transformers.AutoModelForCausalLM.from_config(config).eval(), tokenizer)
    steered = tiny_model("llama", tokenizer)
    steered.blocks[1].register_forward_hook(lambda _, __, y: y + 1)
    for model, message in [
        (latent, "no queries, keys and values of their own"),
        (steered, "run apart, do not give its own logits"),
        (tiny_model("opt", tokenizer, do_layer_norm_before=False), "does not simply add"),
    ]:
        with pytest.raises(ValueError, match=message):
            split_model(model)
