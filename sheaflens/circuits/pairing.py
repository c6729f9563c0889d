"""Whether a circuit and a task belong together, as far as that shows without a tokenizer."""

from sheaflens.circuits.circuit import Circuit, read_circuit
from sheaflens.circuits.documents import Named, built_in
from sheaflens.circuits.task import Task
from sheaflens.data.table import quote
from sheaflens.errors import InputError


def check_pairing(circuit: Circuit | Named, task: Task | Named | None) -> None:
    """A circuit that is not built in needs a task, and every prompt needs the circuit's marks."""
    if task is None and not built_in(circuit):
        raise InputError("This circuit has no prompts of its own: give a task (--task).")
    if not isinstance(task, Task):
        return
    sites = (circuit if isinstance(circuit, Circuit) else read_circuit(circuit)).sites
    for mark in sorted({site.mark for site in sites} - {"end"}):
        if lacking := [prompt.text for prompt in task.prompts if mark not in prompt.marks]:
            raise InputError(
                f"The position {mark} is missing from {len(lacking)} of the prompts of "
                f"{task.name}, such as {quote(lacking[0])}: mark it as [[{mark}:word]]."
            )
