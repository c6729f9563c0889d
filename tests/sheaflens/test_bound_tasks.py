import copy
import itertools

import jax
import numpy as np
import pytest
import torch

import frontend_torch as ft
from frontend_torch.texts.spans import align
from sheaflens import InputError
from sheaflens.circuits import read_task
from sheaflens.measures.performance import performance
from sheaflens.running.tasks import bind

NOUNS = ("man", "committee", "the", "zebra crossing", "city", "a")


def task(answer, wrong, **options):
    rows = [
        {"prompt": f"The [[who:{a}]] near it", "corrupt": f"The [[who:{b}]] near it"}
        | {"answer": answer, "wrong": wrong}
        for a, b in itertools.pairwise(NOUNS)
    ]
    return read_task(rows, **options)


def plain(model, prompt, answers):
    """log P(any of the answers), from one plain pass for each."""
    found = []
    for answer in answers:
        start, ids = (ft.tokenize(model, [text])[0] for text in (prompt, f"{prompt} {answer}"))
        with torch.no_grad():
            log_probs = model.hf(torch.tensor([ids])).logits[0].log_softmax(-1)
        found.append(sum(log_probs[i - 1, ids[i]] for i in range(len(start), len(ids))))
    return torch.stack(found).logsumexp(0).item()


@pytest.mark.parametrize(
    ("right", "wrong"),
    [(["the", "a"], ["of"]), (["7"], ["8"]), (["zebra crossing", "the"], ["zebra", "quietly"])],
)
def test_the_metrics_equal_plain_passes(tiny, right, wrong):
    model, read = tiny("llama"), task(right, wrong)
    bound = bind(model, read)
    for found, texts in ((bound.clean, 0), (bound.corrupt, 1)):
        sides = [[plain(model, p.texts[texts], s) for s in (right, wrong)] for p in read.prompts]
        np.testing.assert_allclose(found, -np.diff(sides)[:, 0], atol=1e-4)
    found = bind(model, read, "probability_difference").corrupt
    np.testing.assert_allclose(found, -np.diff(np.exp(sides))[:, 0], rtol=1e-3, atol=1e-9)


def test_other_metrics(tiny):
    model, read = tiny("llama"), task("the", "of")
    right, wrong = (model.tokenizer(word)["input_ids"][0] for word in (" the", " of"))
    expected = bind(model, read).clean
    ids = read_task(
        [{"prompt": p.text, "answer_id": right, "wrong_id": wrong} for p in read.prompts]
    )
    np.testing.assert_allclose(bind(model, ids).clean, expected, atol=1e-5)
    own = bind(model, read, lambda logits: logits[:, right] - logits[:, wrong])
    np.testing.assert_allclose(own.clean, expected, atol=1e-5)
    lengths = bind(model, read, lambda logits, prompts: [len(p.text) for p in prompts])
    assert lengths.clean.tolist() == [len(p.text) for p in read.prompts]
    kl, signed = bind(model, read, "kl"), bind(model, read, "kl_difference")
    assert np.abs(kl.clean).max() < 1e-5 < -kl.corrupt.max()
    np.testing.assert_allclose(signed.corrupt, kl.corrupt, atol=1e-5)
    with pytest.raises(ValueError, match="one number a row"):
        _ = bind(model, read, lambda logits: logits.mean()).clean


def test_token_ids_are_checked(tiny):
    with pytest.raises(InputError, match="another tokenizer's"):
        bind(tiny(), read_task([{"prompt": "a", "answer_id": 10**5}]))
    the = tiny().tokenizer(" the")["input_ids"][0]
    with pytest.raises(InputError, match="look like token ids"):
        bind(tiny(), read_task([{"prompt": "Say the word", "answer": the}]))


def test_positions_in_twins_of_unequal_length(tiny):
    bound = bind(tiny(), task("the", "of"))
    for side, columns in ((bound, bound.columns), (bound.twins, bound.twin_columns)):
        after = [row[at + 1 :] for row, (at,) in zip(side.tokens, columns("who"), strict=True)]
        assert {tiny().tokenizer.decode(tokens) for tokens in after} == {" near it"}
        assert columns("end") == columns(-1) == columns("-1") == [[end] for end in side.ends]
    assert bound.columns("changed") == bound.columns("who")
    assert align((0, 1, 2, 3, 9), (0, 4, 9)) == [0, 1, 1, 1, 2]
    assert align((0, 1, 5, 2, 9), (0, 3, 3, 5, 4, 4, 9), [(1, 2)]) == [0, 2, 3, 5, 6]
    with pytest.raises(InputError, match=r"position what is missing.*who"):
        bound.columns("what")
    with pytest.raises(InputError, match="outside"):
        bound.columns(40)


def test_a_chat_is_read_in_its_template(tiny):
    tokenizer = copy.deepcopy(tiny().tokenizer)
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}:\n{{ m.content }}</s>{% endfor %}"
        "{% if add_generation_prompt %}assistant:\n{% endif %}"
    )
    model = ft.Model(tiny().hf, tokenizer)
    asked = {"role": "user", "content": "Is [[x:the]] user here"}
    begun = [asked, {"role": "assistant", "content": "It is"}]
    bound = bind(model, read_task([{"prompt": c, "answer": "the"} for c in ([asked], begun)]))
    texts = [tokenizer.decode(row.prompt.tokens + row.right[0]) for row in bound.encoded]
    start = "user:\nIs the user here</s>assistant:\n"
    assert texts == [f"{start}the", f"{start}It is the"]
    assert tokenizer.decode(bound.tokens[0][: bound.columns("x")[0][0] + 1]) == "user:\nIs the"


def test_a_shared_first_token_earns_no_accuracy(tiny):
    """The model's own first token, followed by one that it would not choose."""
    model, read = tiny("llama"), task("the", "of")
    bound = bind(model, read)
    for wanted, pick in ((1, torch.argmax), (0, torch.argmin)):
        rows = []
        for row in bound.encoded:
            ids = list(row.prompt.tokens)
            for choose in (torch.argmax, pick):
                ids.append(int(choose(model.hf(torch.tensor([ids])).logits[0, -1])))
            rows.append(row._replace(right=(tuple(ids[-2:]),)))
        found = performance(type(bound)(model, read, rows, bound.metric), jax.random.key(0))
        assert found.figures["top1"].value == wanted
    assert "does not do the task" in found.doubt
