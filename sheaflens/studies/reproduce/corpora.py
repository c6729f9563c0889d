"""The paper's four corpora, from the hub or a folder, or the built-in samples in their place."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sheaflens.data import Facts, Pairs, Styles, read_facts, read_pairs, read_styles
from sheaflens.errors import InputError

# Each corpus has a folder of its name. These files are taken where a folder holds several.
FILES = {
    "mrpc": "msr_paraphrase_train.txt",
    "paws": "dev.tsv",
    "qqp": "qqp_dev.tsv",
    "counterfact": "counterfact_merged.json",
}


@dataclass(frozen=True)
class Corpora:
    """`pairs` are fitted on, and `others` holds PAWS and QQP.

    The built-in samples have no others, and their `styles` stand in for false completions.
    """

    pairs: Pairs
    others: Mapping[str, Pairs]
    facts: Facts
    styles: Styles | None = None

    @property
    def built_in(self) -> bool:
        return self.styles is not None

    @property
    def by_role(self) -> Mapping[str, Pairs | Facts | Styles]:
        if self.styles is not None:
            return {"pairs": self.pairs, "facts": self.facts, "styles": self.styles}
        return {"mrpc": self.pairs, **self.others, "counterfact": self.facts}


def samples() -> Corpora:
    return Corpora(read_pairs(), {}, read_facts(), read_styles())


def public_corpora(folder: Path | None) -> Corpora:
    """From `folder`, or with None from the hub."""
    where = {name: name if folder is None else _file(folder / name) for name in FILES}
    mrpc, others = read_pairs(where["mrpc"]), {n: read_pairs(where[n]) for n in ("paws", "qqp")}
    facts = read_facts(where["counterfact"])
    if not all(fact.counterfactual for fact in facts):
        raise InputError(
            f"{facts.source.name} has facts with no false completion: give CounterFact's records."
        )
    return Corpora(mrpc, others, facts)


def _file(folder: Path) -> Path:
    usual = folder / FILES[folder.name]
    notices = (".", "LICENSE", "README")
    found = [p for p in folder.glob("*") if p.is_file() and not p.name.upper().startswith(notices)]
    if usual in found:
        return usual
    if len(found) != 1:
        raise InputError(
            f"{folder} holds {len(found)} data files: --data needs the folders "
            f"{', '.join(FILES)}, and this one needs a single file, or one named {usual.name}."
        )
    return found[0]
