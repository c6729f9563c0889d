"""A task's labels as classes or as a quantity, and what a study of classes asks of them."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from sheaflens.circuits.task.prompt import Prompt
from sheaflens.data.cells import quote

FEWEST_PROMPTS = 40  # for the lens
MOST_PROMPTS = 1000  # that the lens takes unless it is asked for more
FEWEST_IN_CLASS = 10
MOST_NUMERIC_CLASSES = 10  # numeric labels with more values than this are a quantity
MOST_CONDITIONS = 10
FEWEST_SYMMETRY = 4
MOST_SYMMETRY = 100


def number(label: str) -> float | None:
    try:
        return value if math.isfinite(value := float(label)) else None
    except ValueError:
        return None


def quantity(labels: Sequence[str]) -> list[float] | None:
    """The labels as numbers, if they are a quantity and not classes."""
    numbers = [value for value in map(number, labels) if value is not None]
    whole = len(numbers) == len(labels)
    return numbers if whole and len(set(numbers)) > MOST_NUMERIC_CLASSES else None


def classes_of(labels: Sequence[str]) -> list[str]:
    if (numbers := quantity(labels)) is None:
        return list(labels)
    cut = statistics.median_low(numbers)
    return [f"{'≤' if value <= cut else '>'} {cut:g}" for value in numbers]


def class_problem(classes: Sequence[str], fewest: int, kind: str = "label") -> str | None:
    """Why these cannot be told apart by a fit, if they cannot."""
    counts = Counter(classes)
    if set(counts) == {""}:
        return "the prompts have no label; add a label column, or name it with --task-columns."
    if len(counts) < 2:
        return f"every {kind} is {quote(classes[0])}; give prompts of two or more classes."
    name, count = counts.most_common()[-1]
    if count >= fewest:
        return None
    words = [label for label in counts if number(label) is None]
    if words and sum(any(map(str.isdigit, label)) for label in counts) > MOST_NUMERIC_CLASSES:
        return f"the {kind} {quote(words[0])} is not a number; write each like 1234.5."
    return (
        f"the {kind} {quote(name)} has only {count} of the prompts; check its spelling, or give "
        f"each {kind} {fewest} or more."
    )


def sides(prompts: Sequence[Prompt]) -> list[str] | None:
    """Two classes that the answers imply, such as the subjects that take "are" and "is".

    A prompt stands with its answers, and against its wrong answers and its twin. If that divides
    all the rows in two in just one way, those are the classes, each named by its commonest answer.
    """
    if not prompts[0].answers:
        return None
    links: dict[Hashable, list[tuple[Hashable, bool]]] = defaultdict(list)
    for prompt in prompts:
        others: list[tuple[Hashable, bool]] = [((each,), False) for each in prompt.answers]
        others += [((each,), True) for each in prompt.wrong]
        others += [(twin, True) for twin in prompt.texts[1:]]
        for other, against in others:
            links[prompt.text].append((other, against))
            links[other].append((prompt.text, against))
    queue: list[Hashable] = [prompts[0].text]
    side = {queue[0]: False}
    for node in queue:
        for other, against in links[node]:
            if other not in side:
                queue.append(other)
            if side.setdefault(other, side[node] ^ against) != side[node] ^ against:
                return None
    if len(side) < len(links):
        return None
    said = [Counter(p.answers[0] for p in prompts if side[p.text] == s) for s in (False, True)]
    if not all(said):
        return None
    return [str(said[side[prompt.text]].most_common(1)[0][0]) for prompt in prompts]
