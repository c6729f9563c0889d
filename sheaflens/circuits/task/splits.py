"""Choose and divide a task's rows, so that no text is on both sides of a split."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain

from sheaflens.circuits.task.classes import FEWEST_IN_CLASS
from sheaflens.circuits.task.prompt import Prompt

SMALL_FAMILY = 8  # rows; a family may also hold an eighth of a task


def _own_texts(prompts: Sequence[Prompt]) -> list[tuple[str, ...]]:
    """Each row's texts. A twin that much of the task shares is a baseline, and no row's own."""
    twins = Counter(twin for prompt in prompts for twin in prompt.texts[1:])
    baselines = {twin for twin, count in twins.items() if count > _most(prompts)}
    baselines -= {prompt.text for prompt in prompts}
    return [tuple(text for text in p.texts if text not in baselines) for p in prompts]


def _most(prompts: Sequence[Prompt]) -> int:
    return max(SMALL_FAMILY, len(prompts) // 8)


def families(prompts: Sequence[Prompt]) -> list[list[int]]:
    """The rows that share a prompt or a twin, in the order of their first rows.

    Where twins were drawn from the other prompts, one chain may run through the whole task. It is
    cut into pieces, and `divide` leaves out the rows that then join two sides.
    """
    texts, most = _own_texts(prompts), _most(prompts)
    rows: dict[str, list[int]] = defaultdict(list)
    for row, prompt in enumerate(prompts):
        rows[prompt.text].append(row)
    joined = {text: [text] for own in texts for text in own}
    sizes = {text: len(rows[text]) for text in joined}
    for own in texts:
        one, other = sorted((joined[own[0]], joined[own[-1]]), key=len, reverse=True)
        if one is not other and sizes[one[0]] + sizes[other[0]] <= most:
            sizes[one[0]] += sizes[other[0]]
            one.extend(other)
            joined.update(dict.fromkeys(other, one))
    found = [[r for text in each for r in rows[text]] for t, each in joined.items() if each[0] == t]
    return sorted(sorted(family) for family in found if family)


def by_class(classes: Sequence[str], count: int, seed: int) -> list[int]:
    """`count` rows in random order. Classes keep their shares, but a small one keeps ten rows."""
    order = random.Random(seed).sample(range(len(classes)), len(classes))
    sizes, seen = Counter(classes), Counter[str]()
    urgency = {}
    for row in order:
        place = seen[classes[row]] = seen[classes[row]] + 1
        urgency[row] = (min(place, FEWEST_IN_CLASS + 1), (place - 0.5) / sizes[classes[row]])
    chosen = set(sorted(order, key=urgency.__getitem__)[:count])
    return [row for row in order if row in chosen]


def divide(
    prompts: Sequence[Prompt], classes: Sequence[str], shares: Sequence[float]
) -> list[list[int]]:
    """Deal the families out in their order, so that each part gets its share of every class."""
    parts: list[list[int]] = [[] for _ in shares]
    for family in sorted(families(prompts), key=lambda rows: (-len(rows), classes[rows[0]])):
        filled = [(len(part) + 0.5) / share for part, share in zip(parts, shares, strict=True)]
        parts[filled.index(min(filled))] += family
    texts, taken = _own_texts(prompts), set[str]()
    for part in reversed(parts):  # the last part is the test, whose rows are worth most
        part[:] = [row for row in part if taken.isdisjoint(texts[row])]
        taken.update(chain.from_iterable(texts[row] for row in part))
    return parts
