import pytest
import torch
from helpers import FAMILIES

import frontend_torch as ft
from frontend_torch.decode import generation
from frontend_torch.decode.scoring import Scoring
from frontend_torch.sites import Site
from frontend_torch.texts.tokens import pad

PROMPTS = ["The cat", "A much longer prompt, which goes on for more tokens", "A"]
SYSTEM = "You are a helpful assistant, who answers in a few plain words. "
STEPS = 8
DECODING = ft.Decoding(STEPS)


@pytest.fixture(scope="module")
def vectors():
    """Two edits, each with its own vector for each prompt. The first is zero."""
    return torch.stack([torch.zeros(3, 32), 2 * torch.randn(3, 32, generator=torch.manual_seed(0))])


def alone(model, row, vector, positions="both", skip_first=True):
    """Hugging Face's generate with a plain hook."""

    def hook(module, args, output):
        h = output[0] if isinstance(output, tuple) else output
        if prompt.pop() if prompt else False:
            h[:, int(skip_first) :] += vector * (positions != "continuation")
        else:
            h += vector * (positions != "prompt")

    prompt, ids = [True], torch.tensor([row])
    with model.blocks[1].register_forward_hook(hook):
        out = model.hf.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=STEPS)
    return tuple(out[0, len(row) :].tolist())


def at(layer, edits):
    return {ft.Reach(Site.residual(layer)): edits}


def tokens(rows):
    return [[c.tokens for c in row] for row in rows]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_equals_generate_with_a_plain_hook(tiny, family, vectors):
    model = tiny(family)
    rows = ft.tokenize(model, PROMPTS)
    ours = tokens(ft.generate(model, rows, at(2, ft.Edits.shifts(vectors)), DECODING))
    assert ours == [[alone(model, r, v) for r, v in zip(rows, vs, strict=True)] for vs in vectors]
    assert ours[0] != ours[1]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("positions", ["both", "prompt", "continuation"])
@pytest.mark.parametrize("skip_sinks", [True, False])
def test_position_modes_agree_with_and_without_a_cache(
    tiny, family, positions, skip_sinks, vectors
):
    model, vector = tiny(family), vectors[1, 0]
    rows = ft.tokenize(model, PROMPTS, add_bos=False)
    assert len(rows[2]) == 1
    edits, site = (
        ft.Edits.shifts(vector[None, None]),
        ft.Reach(Site.residual(2), positions, skip_sinks),
    )
    expected = [alone(model, row, vector, positions, skip_sinks) for row in rows]
    assert tokens(ft.generate(model, rows, {site: edits}, DECODING)) == [expected]
    ids, real = pad(rows, model.device, left=True)
    for use_cache in (True, False):
        with ft.steer(model, {site: edits}):
            options = {"max_new_tokens": STEPS, "use_cache": use_cache}
            out = model.hf.generate(ids, attention_mask=real.long(), **options)
        new = out[:, ids.shape[1] :].tolist()
        assert [tuple(row[: len(e)]) for row, e in zip(new, expected, strict=True)] == expected


@pytest.mark.parametrize("layer", [0, 4])
def test_the_first_and_last_layers_can_be_steered(tiny, layer, vectors):
    model, edits = tiny("llama"), ft.Edits.shifts(vectors[1:, :1])
    row = ft.tokenize(model, PROMPTS[:1])[0]
    with ft.steer(model, at(layer, edits)):
        expected = alone(model, row, 0)
    assert tokens(ft.generate(model, [row], at(layer, edits), DECODING)) == [[expected]]


def test_rows_stop_at_their_own_end_token(tiny, vectors, monkeypatch):
    model = tiny()
    rows, edits = ft.tokenize(model, PROMPTS), ft.Edits.shifts(vectors)
    free = tokens(ft.generate(model, rows, at(2, edits), DECODING))
    end = free[0][0][2]
    monkeypatch.setattr(model.hf.generation_config, "eos_token_id", [1, end])
    cut = [[t[: t.index(end) + 1] if end in t else t for t in row] for row in free]
    assert tokens(ft.generate(model, rows, at(2, edits), DECODING)) == cut


def test_sampling_is_seeded_and_ignores_batching(tiny, vectors, monkeypatch):
    model = tiny()
    rows, edits = ft.tokenize(model, PROMPTS), ft.Edits.shifts(vectors)

    def sample(seed):
        return tokens(ft.generate(model, rows, at(2, edits), ft.Decoding(STEPS, 1.0, seed)))

    together = sample(0)
    monkeypatch.setattr(generation, "CPU_CACHE_BYTES", 1)
    assert sample(0) == together != sample(1)


def test_samples_follow_the_models_distribution(tiny):
    model = tiny()
    row = ft.tokenize(model, PROMPTS[:1])[0]
    out = ft.generate(model, [row] * 2000, {}, ft.Decoding(1, 0.3))
    shares = torch.bincount(torch.tensor(tokens(out)).flatten(), minlength=600) / 2000
    expected = (model.hf(torch.tensor([row])).logits[0, -1] / 0.3).softmax(-1)
    assert (shares - expected).abs().max() < 0.03 < expected.max()


@pytest.mark.parametrize(
    ("family", "edited", "read"),
    [("gpt2", 2, 2), ("gemma2", 2, 2), ("gpt2", 3, 1), ("gpt2", 1, 3), ("lfm2", 2, 2)],
)
def test_scores_are_how_the_unedited_model_reads_the_text(
    tiny, family, edited, read, vectors, monkeypatch
):
    model, axis, steering = tiny(family), vectors[1, 1], at(edited, ft.Edits.shifts(vectors))
    rows = ft.tokenize(model, [SYSTEM + prompt for prompt in PROMPTS])
    end = ft.generate(model, rows, steering, DECODING)[1][0].tokens[2]
    monkeypatch.setattr(model.hf.generation_config, "eos_token_id", end)
    out = ft.generate(model, rows, steering, DECODING, scoring=Scoring(Site.residual(read), axis))
    no_axis = ft.generate(model, rows, steering, DECODING, scoring=Scoring())
    assert len({len(new.tokens) for new in out[1]}) > 1
    for prompt, new, bare in zip(rows, out[1], no_axis[1], strict=True):
        ids = torch.tensor([prompt + new.tokens])
        labels = ids.clone().index_fill(1, torch.arange(len(prompt)), -100)
        with torch.no_grad():
            plain = model.hf(ids, labels=labels, output_hidden_states=True)
        style = plain.hidden_states[read][0, len(prompt) :].mean(0) @ axis
        assert new.log_likelihood == pytest.approx(-plain.loss.item(), abs=1e-3)
        assert new.style == pytest.approx(style.item(), abs=1e-2)
        assert bare.log_likelihood == pytest.approx(new.log_likelihood, abs=1e-3)
        assert bare.style is None


def test_a_run_resumes_with_the_batches_that_are_left(tiny, vectors, monkeypatch):
    model, batches, again = tiny(), [], []
    monkeypatch.setattr(generation, "CPU_CACHE_BYTES", 70_000)
    call = (model, ft.tokenize(model, PROMPTS), at(2, ft.Edits.shifts(vectors)), DECODING)
    whole = ft.generate(*call, scoring=Scoring(), on_batch=batches.append)
    assert len(batches) > 1 and sum(map(len, batches)) == 6
    assert ft.generate(*call, scoring=Scoring(), done=batches[0], on_batch=again.append) == whole
    assert again == batches[1:]


def test_a_batch_that_does_not_fit_is_halved(tiny, vectors, monkeypatch):
    model, decode = tiny(), generation.decode
    call = (model, ft.tokenize(model, PROMPTS), at(2, ft.Edits.shifts(vectors)), DECODING)
    expected = ft.generate(*call)

    def small(rows, *rest):
        if len(rows) > 1:
            raise torch.OutOfMemoryError
        return decode(rows, *rest)

    monkeypatch.setattr(generation, "decode", small)
    assert ft.generate(*call) == expected


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_logits_that_overflow_are_refused(tiny, temperature):
    edits = ft.Edits.shifts(torch.full((1, 1, 32), torch.inf))
    with pytest.raises(ValueError, match="inf or NaN"):
        ft.generate(tiny(), [(3, 4)], at(2, edits), ft.Decoding(3, temperature))


def test_edits_that_do_not_fit_are_refused(tiny, vectors):
    edits = ft.Edits.shifts(vectors)
    for steering, reason in [
        (at(2, ft.Edits.nothing(8)), "width 8"),
        (at(2, edits), "3 vectors for 2 prompts"),
        (at(2, ft.Edits.nothing(32)) | at(3, edits), "the same number"),
    ]:
        with pytest.raises(ValueError, match=reason):
            ft.generate(tiny(), [(3, 4), (5,)], steering, DECODING)


def test_rows_in_flight_do_not_grow_with_the_prompts(tiny, vectors):
    model, most = ft.Model(tiny().hf, tiny().tokenizer, token_budget=20), []
    edits = ft.Edits.shifts(vectors[:, :1])
    for count in (20, 80):
        sizes = []
        with model.blocks[3].register_forward_hook(lambda m, a, out, s=sizes: s.append(len(out))):
            ft.generate(model, ft.tokenize(model, PROMPTS[:1] * count), at(2, edits), DECODING)
        most.append(max(sizes))
    assert most[0] == most[1] < 40


def test_an_exception_removes_our_hooks_and_leaves_foreign_ones(tiny, vectors):
    model, calls, ids = tiny(), [], torch.tensor([[3, 4, 5]])
    before = model.hf(ids).logits
    with model.blocks[1].register_forward_hook(lambda *_: calls.append(1)):
        with (
            pytest.raises(KeyError),
            ft.steer(model, at(2, ft.Edits.shifts(vectors[1:, :1]))),
        ):
            assert not torch.equal(model.hf(ids).logits, before)
            raise KeyError
        assert torch.equal(model.hf(ids).logits, before)
    assert len(calls) == 2 and "generate" not in vars(model.hf)


def test_a_sink_is_not_steered():
    states = torch.ones(1, 3, 4) * torch.tensor([1, 1, 50.0])[:, None]
    site, edits = ft.Reach(Site.residual(1), token_norm=2.0), ft.Edits.shifts(torch.ones(1, 1, 4))
    edited = site.edit(edits, states.bfloat16(), torch.arange(3)[None], torch.ones(3, dtype=bool))
    assert edited[0, :, 0].tolist() == [1, 2, 50] and edited.dtype == torch.bfloat16
