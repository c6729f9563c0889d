"""Conversations as text, in the model's own chat template."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from frontend_torch.model import Model

Chat = Sequence[Mapping[str, str]]
Text = str | Chat

# Some templates print today's date. This one is what Llama 3's prints when it has no clock.
DATE = datetime(2024, 7, 26)
DATE_CODES = "aAbBcdDeFHIjmMpSTwxXyYzZ"


def as_chat(text: Text) -> Chat:
    """A string is one turn of the user's."""
    return [{"role": "user", "content": text}] if isinstance(text, str) else text


def is_chat(value: object) -> bool:
    """Whether this is a list of one or more messages, each with a role and text."""
    if isinstance(value, str) or not isinstance(value, Sequence) or not value:
        return False
    return all(
        isinstance(message, Mapping)
        and all(isinstance(message.get(key), str) for key in ("role", "content"))
        for message in value
    )


def has_reply(chat: Chat) -> bool:
    return chat[-1]["role"] == "assistant"


def render(model: Model, chat: Chat) -> str:
    """The template's text. Unless the assistant spoke last, it ends where the reply would start."""
    from jinja2 import TemplateError

    if not model.tokenizer.chat_template:
        raise ValueError(
            f"{model.name} has no chat template: turn the chat option off and give plain texts."
        )
    try:
        return model.tokenizer.apply_chat_template(
            [dict(message) for message in chat],
            chat_template=_with_fixed_date(model.tokenizer.get_chat_template()),
            tokenize=False,
            add_generation_prompt=not has_reply(chat),
        )
    except TemplateError as error:
        roles = ", ".join(message["role"] for message in chat[:6])
        raise ValueError(
            f"The chat template of {model.name} refuses a chat of {roles} "
            f"({' '.join(str(error).split())}): change its messages."
        ) from error


def message_span(model: Model, chat: Chat, index: int = -1) -> tuple[int, int]:
    """Where one message's content starts and ends in `render`'s text, in characters.

    It is the part that changes with the content, so a template may trim it or add to it.
    """
    text, start, after = render(model, chat), [], []
    for stand_in in "ab":  # the content's first or last letter can equal only one of them
        changed = list(chat)
        changed[index] = {**chat[index], "content": stand_in}
        other = render(model, changed)
        start.append(shared_start(text, other))
        after.append(shared_start(text[::-1], other[::-1]))
    return min(start), max(min(start), len(text) - min(after))


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items two sequences share before they first differ."""
    differing = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _with_fixed_date(template: str) -> str:
    """A macro hides the template's clock, since transformers lets no function be passed in."""
    if "strftime_now" not in template:
        return template
    values = {f"%{code}": DATE.strftime(f"%{code}") for code in DATE_CODES}
    values |= {"%-d": str(DATE.day), "%-m": str(DATE.month)}
    filled = "".join(f" | replace('{code}', '{value}')" for code, value in values.items())
    return "{% macro strftime_now(format) %}{{ format" + filled + " }}{% endmacro +%}" + template
