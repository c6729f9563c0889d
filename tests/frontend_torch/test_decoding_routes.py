"""Every route gives the tokens of plain passes, and the fast ones skip what they should."""

from contextlib import ExitStack

import pytest
import torch
from helpers import tiny_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import frontend_torch as ft
from frontend_torch.decode import fixed, graphs, routes
from frontend_torch.decode.agreement import agree
from frontend_torch.decode.routes import decoding_route
from frontend_torch.decode.scoring import Scoring
from frontend_torch.passes.hooks import inference, run
from frontend_torch.passes.routes import close
from frontend_torch.passes.taps import at_site, site_width
from frontend_torch.sites import Site

START = tuple(range(40, 70))
PROMPTS = [(7,), (9, 8, 30, 4, 5, 6, 11), (12, 13), (20, 21, 22, 23, 24, 25, 26)]
STEPS = 9
MIDDLE = (Site.residual(2),)


def pushes(model, sites=MIDDLE, texts=1):
    """Two edits: nothing, and a push at every site."""
    generator, steering = torch.Generator().manual_seed(0), {}
    for site in sites:
        push = torch.randn(texts, site_width(model, site), generator=generator)
        steering[ft.Reach(site)] = ft.Edits.shifts(torch.stack([0 * push, push]))
    return steering


def greedy(model, prompts, steering, steps=STEPS):
    """One text at a time, with no cache, mask or positions."""

    def add(push):
        return lambda h: torch.cat([h[:, :1], h[:, 1:] + push.to(h)], 1)

    def alone(edit, text):
        ids = list(prompts[text])
        with torch.no_grad(), ExitStack() as stack:
            for reach, edits in steering.items():
                push = edits.shift[edit].expand(len(prompts), -1)[text]
                stack.enter_context(at_site(model, reach.site, add(push)))
            for _ in range(steps):
                logits = model.hf(torch.tensor([ids], device=model.device), use_cache=False).logits
                ids.append(int(logits[0, -1].argmax()))
                if ids[-1] == model.hf.generation_config.eos_token_id:
                    break
        return tuple(ids[len(prompts[text]) :])

    return [[alone(edit, text) for text in range(len(prompts))] for edit in range(2)]


def ours(model, prompts, steering, steps=STEPS):
    rows = ft.generate(model, prompts, steering, ft.Decoding(steps))
    return [[new.tokens for new in row] for row in rows]


def fresh(model):
    """The same weights, with nothing yet found by trial."""
    return ft.Model(model.hf, model.tokenizer)


def tokens_read(model, block, call):
    """The shape of each pass through a block. Trials do not count."""
    shapes = []

    def note(states):
        shapes.append(tuple(states.shape[:2]))
        return states

    with at_site(model, Site.attention(block), note):
        call()
    return shapes


@pytest.mark.parametrize(
    ("family", "route"),
    [
        ("lora", "shared"),
        ("lfm2", "padded"),
        ("mamba", "unpadded"),
        ("mamba2", "unpadded"),
        ("rwkv", "single"),
    ],
)
def test_each_kind_of_model_gets_an_exact_route(tiny, family, route):
    model = tiny(family)
    steering = pushes(model)
    assert ours(model, PROMPTS, steering, 4) == greedy(model, PROMPTS, steering, 4)
    names = [route.name for route in routes.ROUTES]
    assert names.index(decoding_route(model, steering).name) <= names.index(route)


@pytest.mark.parametrize(
    ("fault", "route"), [("mask", "unpadded"), ("cache", "uncached"), ("neighbours", "single")]
)
def test_a_faulty_model_gets_a_slower_route(tiny, fault, route):
    model = fresh(tiny("llama"))

    def spoil(module, args, kwargs):
        lost = {"mask": ["attention_mask"], "cache": ["cache", "past_key_values"]}.get(fault, [])
        return args, {name: None if name in lost else value for name, value in kwargs.items()}

    def mix(module, args, h):
        return h + h.mean(0) if fault == "neighbours" else h

    with (
        model.decoder.register_forward_pre_hook(spoil, with_kwargs=True),
        model.blocks[0].register_forward_hook(mix),
    ):
        steering = pushes(model)
        assert decoding_route(model, steering).name == route
        assert ours(model, PROMPTS, steering, 3) == greedy(model, PROMPTS, steering, 3)


def test_rounding_in_16_bits_costs_no_route_and_hides_no_fault(tokenizer):
    model = tiny_model("gpt2", tokenizer, tie_word_embeddings=False)
    with torch.no_grad():  # as in GPT-2 itself, the logits are far from zero
        model.decoder.ln_f.bias[0], model.hf.lm_head.weight[:, 0] = 10, 15
    model.hf.bfloat16()
    ids = torch.tensor([PROMPTS[1]])
    with inference(model):
        plain = run(model, ids)
        rounded = plain + (torch.arange(plain.shape[-1]) % 4 == 0)  # one in the last digit
        assert agree(model, rounded, plain) and not close(model, rounded.float(), plain.float())
        assert not agree(model, plain.roll(1, 1), plain)
    assert decoding_route(model).name == "shared"
    faint = tiny_model("mamba", tokenizer, initializer_range=0.005)
    assert not decoding_route(ft.Model(faint.hf.bfloat16(), tokenizer)).padded


def test_tables_that_change_with_the_longest_row_change_no_text(tokenizer):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    model = tiny_model("phi3", tokenizer, original_max_position_embeddings=24, rope_parameters=rope)
    prompts, steering = [(7, 8, 9), START[:22], START], pushes(model)
    assert ours(model, prompts, steering, 5) == greedy(model, prompts, steering, 5)


@pytest.mark.parametrize("family", ["gpt2", "mistral", "opt"])
@pytest.mark.parametrize("texts", [1, 4])
def test_edits_at_several_sites_behind_a_shared_start(tiny, family, texts):
    model, prompts = tiny(family), [START + prompt for prompt in PROMPTS]
    sites = [Site.residual(3), Site.head(1, 2), Site.neurons(2), Site.mlp(3), Site.residual(4)]
    steering = pushes(model, sites, texts)
    found = ours(model, prompts, steering, 4)
    assert found == greedy(model, prompts, steering, 4) and found[0] != found[1]
    assert decoding_route(model, steering).name == "shared"


def test_a_shared_start_and_the_lower_blocks_run_once(tiny):
    model, prompts = tiny("llama"), [START + prompt for prompt in PROMPTS]
    steering = pushes(model)
    lower, upper = (
        tokens_read(model, n, lambda: ours(model, prompts, steering, 1)) for n in (0, 2)
    )
    assert lower == [(1, 30), (4, 7)] and upper == [(2, 30), (8, 7)]


def test_finished_rows_leave_the_batch(tiny, monkeypatch):
    model = tiny("llama")
    steering = pushes(model, texts=4)
    monkeypatch.setattr(
        model.hf.generation_config, "eos_token_id", ours(model, PROMPTS, {})[0][0][1]
    )
    expected = greedy(model, PROMPTS, steering)
    assert ours(model, PROMPTS, steering) == expected
    needed = [len(new) - 1 for row in expected for new in row]
    steps = tokens_read(model, 3, lambda: ours(model, PROMPTS, steering))[1:]
    assert sum(rows for rows, _ in steps) == sum(needed) < 8 * (STEPS - 1)


class Tape(TorchDispatchMode):
    """A CPU's stand-in for a CUDA graph: it replays the same operations, and runs no Python."""

    def __init__(self, step):
        super().__init__()
        self.calls, self.replays = [], 0
        with self:
            self.output = step()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append((func, args, kwargs or {}, func(*args, **(kwargs or {}))))
        return self.calls[-1][-1]

    def __call__(self):
        self.replays, new = self.replays + 1, {}
        for func, *inputs, result in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, lambda x: new.get(id(x), x), inputs)
            again = tree_leaves(func(*args, **kwargs))
            new.update(zip(map(id, tree_leaves(result)), again, strict=True))
        return self.output.copy_(new[id(self.output)])


@pytest.fixture
def tapes(monkeypatch):
    made = []
    monkeypatch.setattr(routes, "GRAPH_DEVICES", ("cpu",))
    monkeypatch.setattr(graphs, "record", lambda model, step: made.append(Tape(step)) or made[-1])
    return made


@pytest.mark.parametrize("family", ["gpt2", "mistral", "gemma2"])
def test_one_recorded_step_serves_every_position(tiny, family, tapes):
    model = fresh(tiny(family))
    steering = pushes(model, [Site.residual(2), Site.mlp(3)], texts=4)
    assert decoding_route(model, steering).name == "graph"
    tapes.clear()
    assert ours(model, PROMPTS, steering) == greedy(model, PROMPTS, steering)
    assert [tape.replays for tape in tapes] == [STEPS - 1]


def test_a_recorded_step_never_repeats_grouped_keys(tiny, tapes):
    pytest.importorskip("transformers", minversion="5.27")
    ours(fresh(tiny("llama")), PROMPTS, {})
    keys = [args[1] for func, args, *_ in tapes[-1].calls if "scaled_dot_product" in str(func)]
    assert [key.shape[1] for key in keys] == [2] * 4


def test_a_graph_is_recorded_again_for_fewer_rows_and_scores_alike(tiny, tapes, monkeypatch):
    model, decoding = fresh(tiny("llama")), ft.Decoding(12)
    steering, scoring = pushes(model), Scoring(Site.residual(2), torch.ones(32))
    ends = [new[1] for new in ours(model, PROMPTS, steering, 2)[0]]
    monkeypatch.setattr(model.hf.generation_config, "eos_token_id", ends)
    monkeypatch.setattr(fixed, "LEAST_ROWS_THAT_COST", 1)
    monkeypatch.setattr(fixed, "RECORDING_STEPS", 0)
    decoding_route(model, steering)
    tapes.clear()
    found = ft.generate(model, PROMPTS, steering, decoding, scoring=scoring)
    assert len(tapes) == 2 and len(tapes[1].output) < len(tapes[0].output)
    monkeypatch.setattr(routes, "GRAPH_DEVICES", ())
    expected = ft.generate(model, PROMPTS, steering, decoding, scoring=scoring)
    for a, b in zip(found[0] + found[1], expected[0] + expected[1], strict=True):
        assert a.tokens == b.tokens
        assert (a.style, a.log_likelihood) == pytest.approx((b.style, b.log_likelihood), abs=1e-3)


@pytest.mark.parametrize("fault", ["fails", "differs"])
@pytest.mark.parametrize("after_trial", [False, True])
def test_a_bad_graph_gives_way(tiny, fault, after_trial, monkeypatch):
    model = fresh(tiny("llama"))
    steering = pushes(model)
    monkeypatch.setattr(routes, "GRAPH_DEVICES", ("cpu",))
    if after_trial:
        decoding_route(model, steering)

    def record(model, step):
        if fault == "fails":
            raise RuntimeError("operation not permitted when stream is capturing")
        return lambda: step().roll(1, 0)

    monkeypatch.setattr(graphs, "record", record)
    assert ours(model, PROMPTS[:2], steering) == greedy(model, PROMPTS[:2], steering)
    assert decoding_route(model, steering).name == ("graph" if after_trial else "shared")


def test_no_graph_is_tried_where_python_must_run(tiny, tapes, monkeypatch):
    model = fresh(tiny("llama"))
    with model.blocks[0].register_forward_hook(lambda *_: None):
        assert decoding_route(model).name == "shared"
    forward = model.decoder.norm.forward
    monkeypatch.setattr(model.decoder.norm, "forward", lambda h: forward(h) * bool(h.any()))
    assert decoding_route(model).name == "shared" and not tapes


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral", "qwen3", "gemma2"])
def test_a_cuda_graph_gives_the_tokens_of_plain_passes(tokenizer, family):
    model = ft.Model(tiny_model(family, tokenizer).hf.cuda(), tokenizer)
    steering = pushes(model, [Site.residual(2), Site.mlp(3)], texts=4)
    assert decoding_route(model, steering).name == "graph"
    assert ours(model, PROMPTS, steering, 20) == greedy(model, PROMPTS, steering, 20)
    assert decoding_route(ft.Model(model.hf.bfloat16(), tokenizer), steering).name == "graph"
