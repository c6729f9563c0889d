"""The built-in task of subject–verb agreement. Its templates and words are model-written."""

import random
from itertools import product
from pathlib import Path

from sheaflens.circuits.task.prompt import Prompt
from sheaflens.circuits.task.whole import Task

NAME = "agreement"
DEFAULT_PROMPTS = 200

SUBJECTS = (
    "author baker banker captain dancer doctor driver farmer guard judge lawyer manager nurse "
    "officer painter pilot player singer soldier student teacher visitor worker writer"
)
PLACES = "bridge building desk door fence garden house lake table tower truck window"
LINKS = ("near", "behind", "beside", "by")
VERBS = (("is", "are"), ("was", "were"), ("has", "have"))


def agreement(n: int = DEFAULT_PROMPTS, seed: int = 0) -> Task:
    """Up to `n` prompts like "The pilots near the door". The twin has the other number.

    Half of the prompts have a second noun whose number differs from the subject's.
    """
    scenes = list(product(SUBJECTS.split(), LINKS, PLACES.split(), ("", "s")))
    rng, prompts = random.Random(seed), []
    for i, (subject, link, place, ending) in enumerate(rng.sample(scenes, min(n, len(scenes)))):
        texts = [f"The [[subject:{subject}{s}]] {link} the {place}{ending}" for s in ("", "s")]
        verbs, own = rng.choice(VERBS), i % 2
        label, sides = (
            ("singular", "plural")[own],
            {"answers": (verbs[own],), "wrong": (verbs[1 - own],)},
        )
        prompts.append(Prompt.marked(texts[own], label, corrupt=texts[1 - own], **sides))
    return Task(NAME, tuple(prompts))


def is_named(task: object) -> bool:
    """Whether this task is meant. It is the default, and a file of its name comes first."""
    return task is None or (isinstance(task, str) and task == NAME and not Path(NAME).is_file())
