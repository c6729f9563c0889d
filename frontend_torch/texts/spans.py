"""From places and words in a text to tokens."""

from collections.abc import Iterable, Mapping, Sequence

from frontend_torch.model import Model
from frontend_torch.texts.chats import Chat, has_reply, message_span, render, shared_start
from frontend_torch.texts.tokens import Tokens

CONTEXT = 24  # characters before an answer that may change its tokens


def token_columns(
    model: Model, texts: Sequence[str], tokens: Sequence[Tokens], marks: Sequence[Mapping[str, int]]
) -> list[dict[str, int]]:
    """For each named character of each text, the last of its `tokens` that starts by then."""
    if not any(marks):
        return [{} for _ in texts]
    encoded = model.tokenizer(list(texts), add_special_tokens=False, return_offsets_mapping=True)
    if "offset_mapping" not in encoded:
        raise ValueError(f"The tokenizer of {model.name} gives no offsets: use its fast version.")
    return [
        # Counting from the end allows for a BOS at the start.
        {name: len(row) - 1 - sum(start > at for start, _ in spans) for name, at in named.items()}
        for row, spans, named in zip(tokens, encoded["offset_mapping"], marks, strict=True)
    ]


def continuation(model: Model, text: str) -> Tokens:
    """The tokens of `text` in mid-sentence. Alone, some tokenizers would put a space first."""
    before, joined, alone = model.tokenizer([".", "." + text, text], add_special_tokens=False)[
        "input_ids"
    ]
    return tuple(joined[len(before) :] if joined[: len(before)] == before else alone)


def continuations(model: Model, pairs: Iterable[tuple[str, str]]) -> list[Tokens]:
    """For each prompt and answer, the tokens that the answer has when it follows the prompt.

    Where one token would span both, as in 17 and 50, the answer gets tokens of its own.
    """
    ends = [(" " * (" " in p[-CONTEXT:]) + p[-CONTEXT:].rpartition(" ")[2], a) for p, a in pairs]
    distinct = list(dict.fromkeys(ends))
    if not distinct:
        return []
    texts = [text for end, answer in distinct for text in (end, end + answer)]
    ids = model.tokenizer(texts, add_special_tokens=False)["input_ids"]
    found = {
        pair: tuple(joined[len(before) :])
        if len(joined) > len(before) == shared_start(before, joined)
        else continuation(model, pair[1])
        for pair, before, joined in zip(distinct, ids[::2], ids[1::2], strict=True)
    }
    return [found[pair] for pair in ends]


def open_chat(model: Model, chat: Chat, marks: Mapping[str, int]) -> tuple[str, dict[str, int]]:
    """A chat's text up to where its answer would come, and where its marks are in that text.

    `marks` count characters in the turns, joined by line feeds. A last turn of the assistant's is
    the start of its reply, so the template's end of that turn is left off.
    """
    text, placed, start = render(model, chat), dict[str, int](), 0
    for index, turn in enumerate(chat):
        end = start + len(turn["content"])
        if inside := {name: at - start for name, at in marks.items() if start <= at < end}:
            first = text.find(turn["content"], max(0, message_span(model, chat, index)[0] - 1))
            if first < 0:
                raise ValueError(f"The chat template of {model.name} rewrites a marked turn.")
            placed |= {name: first + at for name, at in inside.items()}
        start = end + 1
    return text[: message_span(model, chat)[1]] if has_reply(chat) else text, placed


def align(tokens: Tokens, twin: Tokens, anchors: Iterable[tuple[int, int]] = ()) -> list[int]:
    """For each token, the column of the twin that stands in its place.

    Texts of one length align token by token. Otherwise the `anchors` and the ends are matched.
    Between those, a shared start is matched from the left and the rest from the right.
    """
    if len(tokens) == len(twin):
        return list(range(len(tokens)))
    columns: list[int] = []
    inside = [(a, b) for a, b in sorted(anchors) if a < len(tokens) - 1 and b < len(twin) - 1]
    for ours, theirs in [*inside, (len(tokens) - 1, len(twin) - 1)]:
        first, other = len(columns), columns[-1] + 1 if columns else 0
        if ours < first or theirs < other:  # it crosses an earlier anchor
            continue
        shared = shared_start(tokens[first:ours], twin[other:theirs])
        columns += range(other, other + shared)
        columns += (max(theirs - ours + i, other + shared) for i in range(first + shared, ours + 1))
    return columns


def last_change(tokens: Tokens, twin: Tokens) -> int:
    """The last token that the twin changes or, if it only adds some, the token after those."""
    same_end = shared_start(tokens[::-1], twin[::-1])
    return min(len(tokens) - 1, max(shared_start(tokens, twin), len(tokens) - 1 - same_end))
