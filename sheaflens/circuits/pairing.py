"""Whether a circuit and a task belong together, as far as that shows without a tokenizer."""

from sheaflens.circuits.circuit import Circuit
from sheaflens.circuits.documents import Named, built_in
from sheaflens.circuits.reading import read_circuit
from sheaflens.circuits.task import FEWEST_PROMPTS, Task
from sheaflens.data.cells import quote
from sheaflens.errors import InputError


def has_labels(task: Task) -> bool:
    """Whether the task has classes of its own, or answers that imply some."""
    return bool(task.labelled().prompts[0].label)


def check_sample(task: Task) -> None:
    """The lens needs enough prompts and, if there are labels, enough of each."""
    if has_labels(task):
        task.check_for_lens()
    else:
        task.distinct().check_size(FEWEST_PROMPTS)


def check_pairing(circuit: Circuit | Named, task: Task | Named | None) -> None:
    """A circuit that is not built in needs a task, and every prompt needs the circuit's marks."""
    if task is None and not built_in(circuit):
        raise InputError("This circuit has no prompts of its own: give a task (--task).")
    if isinstance(task, Task):
        check_sample(task)
        check_marks(circuit, task)


def check_marks(circuit: Circuit | Named, task: Task) -> None:
    known = {"end", "changed"} if task.has_twins else {"end"}
    members = (circuit if isinstance(circuit, Circuit) else read_circuit(circuit)).members
    for mark in sorted({member.mark for member in members if not member.mark.isdigit()} - known):
        if lacking := [prompt.text for prompt in task.prompts if mark not in prompt.marks]:
            raise InputError(
                f"The position {mark} is missing from {len(lacking)} of the prompts of "
                f"{task.name}, such as {quote(lacking[0])}: mark it as [[{mark}:word]]."
            )
