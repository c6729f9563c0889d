import pytest
from helpers import tiny_tokenizer

import frontend_torch as ft
from frontend_torch.texts.tokens import reply_columns

TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content | trim }}</s>{% endfor %}"
TEMPLATE = TURNS + "{% if add_generation_prompt %}assistant:{% endif %}"
ASKED = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Who is there?"}]


@pytest.fixture
def model(tiny):
    model = ft.Model(tiny().hf, tiny_tokenizer(adds_bos=True))
    model.tokenizer.chat_template = TEMPLATE
    return model


def answered(reply):
    return [*ASKED, {"role": "assistant", "content": reply}]


def test_a_chat_gets_its_templates_own_ids_beside_plain_texts(model):
    own = model.tokenizer.apply_chat_template
    asked, plain, whole = ft.tokenize(model, [ASKED, "Hi", answered("Me.")])
    assert list(asked) == own(ASKED, add_generation_prompt=True)["input_ids"] and 0 not in asked
    assert list(whole) == own(answered("Me."))["input_ids"]
    assert [plain] == ft.tokenize(model, ["Hi"]) and plain[0] == 0
    assert ft.tokenize(model, ["Who is there?"], chat=True) == ft.tokenize(model, [ASKED[1:]])


def test_a_templates_date_is_fixed(model):
    model.tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }} " + TEMPLATE
    assert model.tokenizer.decode(ft.tokenize(model, [ASKED])[0]).startswith("26 Jul 2024")


@pytest.mark.parametrize("reply", ["Who is there?", "a", " the user, a bob\n", "assistant: é"])
def test_the_reply_is_found_without_the_templates_marks(model, reply):
    (row,), columns = ft.tokenize(model, [answered(reply)]), reply_columns(model, answered(reply))
    assert model.tokenizer.decode([row[i] for i in columns]).strip() == reply.strip()
    assert columns.stop == len(row) - 1
    assert reply_columns(model, ASKED).start == len(ft.tokenize(model, [ASKED])[0])


def test_bad_chats_are_refused(model):
    with pytest.raises(ValueError, match="put it in a list"):
        ft.tokenize(model, ASKED)
    with pytest.raises(ValueError, match="role and content"):
        ft.tokenize(model, [[{"role": "user"}]])
    model.tokenizer.chat_template = "{{ raise_exception('No system role') }}"
    with pytest.raises(ValueError, match=r"system, user .No system role"):
        ft.tokenize(model, [ASKED])
