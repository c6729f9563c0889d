"""Circuits and the tasks that they are claimed to do: files, and the built-in ones."""

from sheaflens.circuits.circuit import Circuit, Member, make_circuit
from sheaflens.circuits.generators import generate_task
from sheaflens.circuits.graphs import EdgeScores, read_graph
from sheaflens.circuits.pairing import check_pairing
from sheaflens.circuits.reading import read_circuit
from sheaflens.circuits.task import Prompt, Task, read_task

__all__ = [
    "Circuit",
    "EdgeScores",
    "Member",
    "Prompt",
    "Task",
    "check_pairing",
    "generate_task",
    "make_circuit",
    "read_circuit",
    "read_graph",
    "read_task",
]
