"""Prompts for the built-in circuits. The templates and word lists are model-written."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice

from sheaflens.circuits.task import FEWEST_PROMPTS, MOST_PROMPTS, Prompt, Task
from sheaflens.errors import InputError, check_choice

Encode = Callable[[str], Sequence[int]]

DEFAULT_PROMPTS = 400  # stability asks for two samples of 200


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


NAMES = _words(
    "Mary John Alice Tom Sarah James Anna David Emma Paul Laura Mark Kate Peter Lucy Daniel Rachel "
    "Michael Susan George"
)
PLACES = _words("store park office school station garden beach market library hotel")
GIFTS = _words("drink book ring ball key letter ticket snack pen flower")
STORIES = (
    "When {} and {} went to the {place}, {} gave a {gift} to",
    "After {} and {} arrived at the {place}, {} handed a {gift} to",
    "While {} and {} were waiting at the {place}, {} passed a {gift} to",
    "Then {} and {} walked to the {place}. {} offered a {gift} to",
    "As {} and {} left the {place}, {} gave the {gift} to",
    "Yesterday {} and {} met at the {place}, and {} gave a {gift} to",
    "Once {} and {} got to the {place}, {} decided to give a {gift} to",
    "Friends {} and {} found a {gift} at the {place}. {} gave it to",
)
TARGETS = _words("river candle tiger engine")
WORDS = _words(
    "apple window horse cloud table music stone paper green doctor winter bread island mirror "
    "forest money glass train chair salt bridge shadow coffee wheel letter moon knife castle sugar "
    "bird road metal dream shirt ocean clock farm smoke circle boat milk tower snow camera desert "
    "button honey rope"
)
EVENTS = _words(
    "war siege famine dynasty expedition feud rebellion voyage alliance occupation trial drought "
    "reign truce conflict journey blockade campaign plague dispute"
)


def _ioi(rng: random.Random, encode: Encode) -> Iterator[Prompt]:
    """The label is the order of the names, which tells the movers where the answer stands.

    The twin names the other person a second time, so its right answer is the prompt's wrong one.
    """
    for i in count():
        other, subject = rng.sample(NAMES, 2)
        first = [f"[[IO:{other}]]", f"[[S1:{subject}]]"][:: (1, -1)[i % 2]]
        scene = {"place": rng.choice(PLACES), "gift": rng.choice(GIFTS)}
        story = STORIES[i // 2 % len(STORIES)]
        text, twin = (story.format(*first, f"[[S2:{name}]]", **scene) for name in (subject, other))
        label = ("ABBA", "BABA")[i % 2]
        yield Prompt.marked(text, label, answers=(other,), wrong=(subject,), corrupt=twin)


def _induction(rng: random.Random, encode: Encode) -> Iterator[Prompt]:
    """A list of words, then a run from it again. The label is the word that followed the run.

    In the twin, the right and the wrong word change places.
    """
    for i in count():
        answer, words, cut = TARGETS[i % len(TARGETS)], rng.sample(WORDS, 7), rng.randint(3, 5)
        # Every list holds two targets, so only the repeat tells which of them comes next.
        wrong = rng.choice([word for word in TARGETS if word != answer])
        runs = [[*words[:cut], "[[answer:{0}]]"], [*words[cut:], "{1}"]]
        rng.shuffle(runs)
        form = " ".join(["Words:", *runs[0], *runs[1], *words[:cut]])
        text, twin = form.format(answer, wrong), form.format(wrong, answer)
        yield Prompt.marked(text, answer, answers=(answer,), wrong=(wrong,), corrupt=twin)


def _greater_than(rng: random.Random, encode: Encode) -> Iterator[Prompt]:
    """The label is the year's last two digits. Any later year is right. The twin has year 01."""
    endings = tuple(f"{year:02}" for year in range(100))
    years = [(century, year) for century in range(11, 18) for year in range(2, 99)]
    # A year that is one token, such as 1750, would hide the two digits that are to be compared.
    split = [(c, y) for c, y in years if encode(f" {c}{endings[y]}")[0] == encode(f" {c}")[0]]
    while True:
        century, year = rng.choice(split if len(split) > 100 else years)
        start = f"The {rng.choice(EVENTS)} lasted from the year {century}"
        text, twin = (f"{start}[[year:{endings[y]}]] to the year {century}" for y in (year, 1))
        later, earlier = endings[year + 1 :], endings[: year + 1]
        yield Prompt.marked(text, str(year), answers=later, wrong=earlier, corrupt=twin)


GENERATORS = {
    "ioi": (_ioi, NAMES, " "),
    "induction": (_induction, (*TARGETS, *WORDS[:16]), " "),
    "greater-than": (_greater_than, (), ""),
}


def generate_task(name: str, encode: Encode, n: int = DEFAULT_PROMPTS, seed: int = 0) -> Task:
    """`n` distinct prompts. `encode` gives the tokens of a text in the model to be tested."""
    check_choice("task", name, GENERATORS)
    if not FEWEST_PROMPTS <= n <= MOST_PROMPTS:
        raise InputError(
            f"Set n_prompts (--prompts) from {FEWEST_PROMPTS} to {MOST_PROMPTS}, not {n}."
        )
    generate, symmetry, separator = GENERATORS[name]
    # Every generator has thousands of texts, so twice as many draws leave enough distinct ones.
    drawn = {prompt.text: prompt for prompt in islice(generate(random.Random(seed), encode), 2 * n)}
    metric = "probability_difference" if name == "greater-than" else None
    return Task(name, tuple(drawn.values())[:n], symmetry, separator, metric=metric)
