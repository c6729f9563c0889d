"""The Task, and the ways to take a part of it."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from sheaflens.circuits.task import classes as rules
from sheaflens.circuits.task.prompt import Prompt
from sheaflens.circuits.task.splits import by_class, divide, families
from sheaflens.data.cells import quote
from sheaflens.data.source import Source
from sheaflens.errors import InputError

FEWEST_ROWS = 20


@dataclass(frozen=True)
class Task:
    """Prompts on which a model shows one behaviour. `read_task` reads one.

    `symmetry` lists words that may be permuted, and `separator` goes before them and before
    answers. `metric` is the task's own measure of the behaviour, if it has one. `notes` say what
    was assumed or left out, and belong in any result.
    """

    name: str
    prompts: tuple[Prompt, ...] = field(repr=False)
    symmetry: tuple[str, ...] = ()
    separator: str = " "
    source: Source | None = None
    metric: str | None = None
    notes: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "prompts", tuple(self.prompts))
        if not self.prompts:
            raise self.error("there are no prompts; add some.")
        if len({prompt.identity for prompt in self.prompts}) < len(self.prompts):
            raise self.error("a prompt is repeated, so it would count twice; keep one copy.")
        for name in ("corrupt", "answers", "wrong", "label", "group"):
            lacking = [prompt for prompt in self.prompts if not getattr(prompt, name)]
            if 0 < len(lacking) < len(self.prompts):
                raise self.error(f"{quote(lacking[0].text)} has no {name}; give it to all or none.")
        least, size, most = rules.FEWEST_SYMMETRY, len(self.symmetry), rules.MOST_SYMMETRY
        if size and not least <= size == len({*self.symmetry} - {""}) <= most:
            raise self.error(f"symmetry must list {least} to {most} words, each once.")

    def __len__(self) -> int:
        return len(self.prompts)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}")

    @property
    def has_twins(self) -> bool:
        return self.prompts[0].corrupt is not None

    @property
    def has_answers(self) -> bool:
        return bool(self.prompts[0].answers)

    @property
    def numbers(self) -> list[float] | None:
        """The labels, if they are a quantity and not classes."""
        return rules.quantity([prompt.label for prompt in self.prompts])

    @property
    def classes(self) -> list[str]:
        """Each prompt's class, or "" if there are no labels. A quantity is cut at its median."""
        return rules.classes_of([prompt.label for prompt in self.prompts])

    @property
    def units(self) -> list[int]:
        """For each row, the number of the unit that an interval must resample whole.

        That is its group. Without two or more groups, it is the rows that share a prompt or a twin.
        """
        groups = {name: i for i, name in enumerate(dict.fromkeys(p.group for p in self.prompts))}
        if len(groups) > 1:
            return [groups[prompt.group] for prompt in self.prompts]
        return self.families

    @property
    def families(self) -> list[int]:
        """For each row, a number that it shares with the rows that have its prompt or its twin."""
        numbers = {row: i for i, rows in enumerate(families(self.prompts)) for row in rows}
        return [numbers[row] for row in range(len(self))]

    def take(self, rows: Iterable[int], note: str | None = None) -> Task:
        """These rows, in this order."""
        notes = (*self.notes, note) if note else self.notes
        return replace(self, prompts=tuple(self.prompts[row] for row in rows), notes=notes)

    def sample(self, count: int, seed: int = 0) -> Task:
        """At most `count` rows, shuffled. They are drawn by class, and a note says so."""
        rows = by_class(self.classes, count, seed)
        how = "by class" if self.prompts[0].label else "at random"
        note = (
            f"Used {len(rows):,} of the {len(self):,} prompts of {self.name}, drawn {how}; "
            "n_prompts (--prompts) sets how many."
        )
        return self.take(rows, note if len(rows) < len(self) else None)

    def divide(self, shares: Sequence[float], seed: int = 0) -> list[Task]:
        """Parts of about these relative sizes, balanced by class, which have no text in common."""
        return self.shuffled(seed)._divided(shares)

    def shuffled(self, seed: int = 0) -> Task:
        """The rows in a random order that does not depend on the order that they had."""
        order = sorted(range(len(self)), key=lambda row: repr(self.prompts[row]))
        random.Random(seed).shuffle(order)
        return self.take(order)

    def without(self, texts: Collection[str], why: str) -> Task:
        """The rows whose prompt and twin are not among `texts`. `why` ends the note on the rest."""
        seen = set(texts)
        rows = [row for row, prompt in enumerate(self.prompts) if seen.isdisjoint(prompt.texts)]
        if not rows:
            raise self.error(f"all its prompts {why}; give other prompts.")
        note = f"Left out {len(self) - len(rows):,} prompts of {self.name} that {why}."
        return self.take(rows, note if len(rows) < len(self) else None)

    def distinct(self) -> Task:
        """The first row of each text, for a study that reads activations and not answers."""
        rows = {prompt.text: row for row, prompt in reversed(list(enumerate(self.prompts)))}
        note = f"Left out {len(self) - len(rows):,} rows that repeat a prompt with other answers."
        return self.take(sorted(rows.values()), note if len(rows) < len(self) else None)

    def labelled(self) -> Task:
        """The task with labels: its own, or else the two classes that its answers imply, if any."""
        if self.prompts[0].label or (labels := rules.sides(self.prompts)) is None:
            return self
        names = " and ".join(map(quote, sorted(set(labels))))
        note = f"With no labels in {self.name}, its answers gave two classes: those of {names}."
        prompts = (replace(p, label=label) for p, label in zip(self.prompts, labels, strict=True))
        return replace(self, prompts=tuple(prompts), notes=(*self.notes, note))

    def check_size(self, fewest: int = FEWEST_ROWS) -> None:
        if len(self) < fewest:
            raise self.error(
                f"{len(self)} distinct prompts are too few; give {fewest} or more, and ideally 400."
            )

    def check_classes(self, fewest: int = rules.FEWEST_IN_CLASS) -> None:
        """Refuse the task unless it has two or more classes, each of `fewest` prompts."""
        if problem := rules.class_problem(self.classes, fewest):
            raise self.error(problem)

    def check_for_lens(self) -> None:
        """The lens fits classes on half of the prompts, and compares conditions."""
        task = self.labelled().distinct()
        task.check_size(rules.FEWEST_PROMPTS)
        task.check_classes()
        conditions = [prompt.condition for prompt in task.prompts]
        count, most = len(set(conditions)), rules.MOST_CONDITIONS
        if count > 1 and (
            why := rules.class_problem(conditions, rules.FEWEST_IN_CLASS, "condition")
        ):
            raise self.error(why)
        if count > most:
            raise self.error(f"{count} conditions are over the limit of {most}; merge some.")

    def split(self, seed: int, count: int | None = None) -> Task:
        """The lens's sample: `count` distinct prompts, each half with half of every class.

        The default is all of them, up to 1,000.
        """
        self.check_for_lens()
        task = self.labelled().distinct()
        size = min(len(task), rules.MOST_PROMPTS) if count is None else count
        fewest = max(rules.FEWEST_PROMPTS, rules.FEWEST_IN_CLASS * len(set(task.classes)))
        if not fewest <= size <= len(task):
            raise InputError(
                f"Cannot run on {size:,} of the {len(task):,} prompts of {self.name}: set "
                f"n_prompts (--prompts) from {fewest} to {len(task):,}."
            )
        halves = task.sample(size, seed)._divided((1, 1))
        prompts = [list(half.prompts) for half in halves]
        for half in prompts:
            random.Random(seed).shuffle(half)
        return replace(halves[0], prompts=(*prompts[0], *prompts[1]))

    def _divided(self, shares: Sequence[float]) -> list[Task]:
        parts = divide(self.prompts, self.classes, shares)
        if not all(parts):
            raise self.error("its prompts share too many texts to be split; add different ones.")
        lost = len(self) - sum(map(len, parts))
        note = f"Left out {lost:,} prompts whose twins lie on the other side of a split."
        return [self.take(part, note if lost else None) for part in parts]
