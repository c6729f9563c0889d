"""A task's prompts, marks and answers in one model's tokens."""

import operator
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from frontend_torch import Model, Tokens, tokenize
from frontend_torch.texts.spans import align, continuations, last_change, open_chat, token_columns
from sheaflens.circuits.task import Prompt, Task
from sheaflens.data.cells import quote
from sheaflens.errors import InputError

Position = str | int  # a mark, "changed", "end", "all", or a token's index

CLOSING = tuple(".,;:!?)]}")


class Encoded(NamedTuple):
    """`text` is what the model reads, chat template included. `marks` gives token columns."""

    text: str
    tokens: Tokens
    marks: Mapping[str, int]


class Row(NamedTuple):
    """One row of a task."""

    prompt: Encoded
    twin: Encoded | None
    right: tuple[Tokens, ...]
    wrong: tuple[Tokens, ...]

    @property
    def aligned(self) -> list[int]:
        """The twin's column for each of the prompt's tokens."""
        twin = self.twin or self.prompt
        anchors = [
            (at, twin.marks[name]) for name, at in self.prompt.marks.items() if name in twin.marks
        ]
        return align(self.prompt.tokens, twin.tokens, anchors)

    def column(self, position: Position) -> tuple[int, int]:
        """Where a position is in the prompt, and in its twin."""
        own, twin = self.prompt, self.twin or self.prompt
        name, offset = parse_position(position)
        marks = {"end": len(own.tokens) - 1, "": 0 if offset >= 0 else len(own.tokens)}
        if self.twin:
            marks["changed"] = last_change(own.tokens, twin.tokens)
        marks |= own.marks
        if name not in marks:
            raise InputError(
                f"The position {name} is missing from the prompt {quote(own.text)}: mark it as "
                f"[[{name}:word]], or use {', '.join(filter(None, marks))}, all or a token's index."
            )
        if not 0 <= (column := marks[name] + offset) < len(own.tokens):
            raise InputError(
                f"The position {position} lies outside the prompt {quote(own.text)}, which has "
                f"{len(own.tokens)} tokens: use a mark, or an index that every prompt has."
            )
        marked = name in own.marks and name in twin.marks and not offset
        return column, twin.marks[name] if marked else self.aligned[column]


def parse_position(position: Position) -> tuple[str, int]:
    """A position's name, which an index lacks, and its offset: "S1+1" is the token after S1."""
    if not isinstance(position, str) and hasattr(position, "__index__"):
        return "", operator.index(position)
    if isinstance(position, str):
        if re.fullmatch(r"\s*-?[0-9]{1,9}\s*", position):
            return "", int(position)
        if found := re.fullmatch(r"\s*(\w+)\s*(?:([+-])\s*([0-9]{1,9})\s*)?", position):
            return found[1], int(found[2] + found[3]) if found[2] else 0
    raise InputError(f"Unknown position {position!r}: use a mark, end, all or a token's index.")


def encode(model: Model, task: Task) -> list[Row]:
    prompts = _texts(model, task.prompts)
    twins: list[Encoded | None] = [*_texts(model, [p.corrupt for p in task.prompts if p.corrupt])]
    twins = twins or [None] * len(task)
    _check_ids(model, task)
    wanted = [
        (own.text, _separator(task, prompt, own, answer) + answer)
        for prompt, own in zip(task.prompts, prompts, strict=True)
        for answer in (*prompt.answers, *prompt.wrong)
        if isinstance(answer, str)
    ]
    spelled, rows = iter(continuations(model, wanted)), []
    for prompt, own, twin in zip(task.prompts, prompts, twins, strict=True):
        right, wrong = (
            {next(spelled) if isinstance(answer, str) else (answer,) for answer in side} - {()}
            for side in (prompt.answers, prompt.wrong)
        )
        rows.append(row := Row(own, twin, _shortest(right - wrong), _shortest(wrong - right)))
        length = max(len(text.tokens) for text in (own, twin) if text)
        length += max(map(len, (*row.right, *row.wrong)), default=1) - 1
        if length > (model.context or length):
            raise task.error(
                f"{quote(prompt.text)} has {length} tokens with its answer, but {model.name} reads "
                f"at most {model.context}; shorten it."
            )
    return rows


def _texts(model: Model, prompts: Sequence[Prompt]) -> list[Encoded]:
    if not prompts:
        return []
    tokens = tokenize(model, [prompt.chat or prompt.text for prompt in prompts])
    opened = [open_chat(model, p.chat, p.marks) if p.turns else (p.text, p.marks) for p in prompts]
    texts, marks = [text for text, _ in opened], [marked for _, marked in opened]
    for i, prompt in enumerate(prompts):
        if prompt.turns and prompt.turns[-1][0] == "assistant":
            tokens[i] = tuple(model.tokenizer(texts[i], add_special_tokens=False)["input_ids"])
    return list(map(Encoded, texts, tokens, token_columns(model, texts, tokens, marks)))


def _separator(task: Task, prompt: Prompt, own: Encoded, answer: str) -> str:
    """The usual space is left out before punctuation, and at the start of a chat's reply."""
    starts_reply = prompt.turns and prompt.turns[-1][0] != "assistant" and own.text[-1] != "]"
    closes = answer.startswith(CLOSING) and not answer[1:2].isalnum()
    unspaced = starts_reply or closes or own.text[-1].isspace() or answer[:1].isspace()
    return "" if task.separator == " " and unspaced else task.separator


def _shortest(answers: set[Tokens]) -> tuple[Tokens, ...]:
    """An answer that goes on from another of its set is already counted in that one."""
    return tuple(sorted(a for a in answers if not any(a[:n] in answers for n in range(1, len(a)))))


def _check_ids(model: Model, task: Task) -> None:
    """Token ids belong to one tokenizer, and must not pass for numbers."""
    size = model.config.vocab_size
    answers = {answer for prompt in task.prompts for answer in (*prompt.answers, *prompt.wrong)}
    if strange := [a for a in answers if not isinstance(a, str) and not 0 <= a < size]:
        raise task.error(
            f"its answers are token ids up to {max(strange):,}, but {model.name} has {size:,} "
            "tokens, so they are another tokenizer's; use that model, or give the answers as text."
        )
    digits = [a for a in answers if isinstance(a, str) and re.fullmatch("[0-9]{1,7}", a)]
    if not answers or len(digits) < len(answers) or max(map(int, digits)) >= size:
        return
    words = {answer: model.tokenizer.decode([int(answer)]) for answer in digits}
    # As ids, they would be whole words. Few of a task's numbers are that by chance.
    named = sum(
        len(word := words[str(p.answers[0])].strip()) > 2
        and word in re.findall(r"\w+", p.text)
        and str(p.answers[0]) not in p.text
        for p in task.prompts
    )
    if 2 * named > len(task):
        raise task.error(
            "its answers look like token ids, since as ids they are words of their prompts; name "
            "their columns answer_id and wrong_id, or give them as text."
        )
