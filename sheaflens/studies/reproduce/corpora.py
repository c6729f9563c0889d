"""The paper's four corpora, or what stands in for them. Each is read when a part first needs it."""

import os
from pathlib import Path
from typing import Any

from sheaflens.data import Fact, Facts, Pairs, read_facts, read_pairs
from sheaflens.errors import InputError

# Each corpus has a folder of its name. These files are taken where a folder holds several.
FILES = {
    "mrpc": "msr_paraphrase_train.txt",
    "paws": "dev.tsv",
    "qqp": "qqp_dev.tsv",
    "counterfact": "counterfact_merged.json",
}


class Corpora:
    """The roles are pairs (MRPC), paws, qqp and facts (CounterFact).

    A role comes from the user's own `pairs` or `facts`, else from `folder`, else from the built-in
    samples if `built_in`, else from the hub.
    """

    def __init__(
        self,
        folder: Path | None,
        built_in: bool,
        pairs: Pairs | str | os.PathLike[str] | None,
        facts: Facts | str | os.PathLike[str] | None,
    ) -> None:
        self._folder, self._built_in = folder, built_in
        self._given: dict[str, Any] = {"pairs": pairs, "facts": facts}
        self._read: dict[str, Any] = {}
        # Someone who brings their own pairs has not asked for a download of PAWS and QQP.
        papers = folder is not None or not (built_in or pairs is not None)
        self.others = ("paws", "qqp") if papers else ()

    def kind(self, role: str) -> str:
        """Whether the role's data is the "paper"'s, the user's "own", or a "built-in" sample."""
        if self._given.get(role) is not None:
            return "own"
        return "built-in" if self._built_in else "paper"

    def label(self, role: str) -> str:
        usual = {"pairs": "mrpc", "facts": "counterfact"}
        return usual.get(role, role) if self.kind(role) == "paper" else role

    def read(self, role: str) -> Any:
        if role not in self._read:
            where = self._given.get(role)
            if self.kind(role) == "paper":
                name = self.label(role)
                where = name if self._folder is None else _file(self._folder / name)
            reader = read_facts if role == "facts" else read_pairs
            self._read[role] = where if isinstance(where, Pairs | Facts) else reader(where)
        return self._read[role]

    @property
    def pairs(self) -> Pairs:
        return self.read("pairs")

    @property
    def facts(self) -> Facts:
        return self.read("facts")

    @property
    def prompted(self) -> list[Fact]:
        """The facts that can be steered: those with a prompt and its answer."""
        return [fact for fact in self.facts if fact.prompt and fact.answer]

    @property
    def has_false_completions(self) -> bool:
        """Without them, the built-in styles give the direction to steer in."""
        return all(fact.counterfactual for fact in self.prompted)


def _file(folder: Path) -> Path:
    usual = folder / FILES[folder.name]
    notices = (".", "LICENSE", "README")
    found = [p for p in folder.glob("*") if p.is_file() and not p.name.upper().startswith(notices)]
    if usual in found:
        return usual
    if len(found) != 1:
        raise InputError(
            f"{folder} holds {len(found)} data files: the parts asked for need it to hold a single "
            f"file, or one named {usual.name}."
        )
    return found[0]
