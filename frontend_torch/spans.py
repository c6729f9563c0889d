"""From places and words in a text to tokens."""

from collections.abc import Mapping, Sequence

from frontend_torch.model import Model
from frontend_torch.tokens import Tokens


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
