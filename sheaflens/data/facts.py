"""Facts, each put in several ways: CounterFact's records or a plain table."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sheaflens.data.cells import quote
from sheaflens.data.columns import Renames, Schema, column_renames
from sheaflens.data.files import Location, fetch
from sheaflens.data.formats import read_table
from sheaflens.data.repeats import REPEATED, repeat_causes, without_repeats
from sheaflens.data.source import Sourced
from sheaflens.data.table import Table

HUB = {"counterfact": ("azhx/counterfact", "data/train-00000-of-00001-05d11247db7abce8.parquet")}
_PLAIN = ("fact", "relation", "text")
_COUNTERFACT = ("requested_rewrite",)
_PROMPTS = ("prompt", "answer")
_FLAG = "--fact-columns"


@dataclass(frozen=True)
class Fact:
    """`answer` is the true completion of `prompt`, and `counterfactual` a false one."""

    id: str
    relation: str
    expressions: tuple[str, ...]
    prompt: str | None = None
    answer: str | None = None
    counterfactual: str | None = None

    def statement(self) -> str | tuple[str, ...]:
        """What two copies of a fact share: the completed prompt, or else the expressions."""
        return f"{self.prompt} {self.answer}" if self.prompt else self.expressions


class Facts(Sourced[Fact]):
    """The facts in file order."""


def read_facts(
    source: Location = None, *, columns: Renames = None, encoding: str | None = None
) -> Facts:
    """Read facts that are each put in several ways, for retrieval.

    Args:
        source: A path, "counterfact", or None for the built-in sample.
        columns: The file's own name, or position from 1, for any of `fact`, `relation`, `text`,
            `prompt` and `answer`.
        encoding: That of a file which is not Unicode, such as "cp1250".

    Returns:
        The facts, each once, with an account of every row in `.source`.

    Example:
        facts = read_facts("facts.csv", columns={"fact": "id", "text": "sentence"})
    """
    return _read(source, columns, encoding, need_prompt=False)


def read_prompts(
    source: Location = None, *, columns: Renames = None, encoding: str | None = None
) -> Facts:
    """Read prompts with their answers, to see whether steering keeps what a model knows.

    Args:
        source: A table of prompts and answers, or anything that `read_facts` takes.
        columns: As for `read_facts`.
        encoding: That of a file which is not Unicode, such as "cp1250".

    Returns:
        The facts that have a prompt, each prompt once, with an account of every row in `.source`.

    Example:
        prompts = read_prompts("quiz.tsv", columns={"prompt": 1, "answer": 2})
    """
    return _read(source, columns, encoding, need_prompt=True)


def _read(source: Location, columns: Renames, encoding: str | None, *, need_prompt: bool) -> Facts:
    needed = "prompt and answer" if need_prompt else "fact, relation and text"
    schema = Schema(
        [_PLAIN, _COUNTERFACT, _PROMPTS] if need_prompt else [_PLAIN, _COUNTERFACT],
        f"name the columns {needed} in a header or with {_FLAG} NAME=COLUMN, where COLUMN is a "
        "name or a position from 1, or give CounterFact's records.",
    )
    renames = column_renames(columns, (*_PLAIN, *_PROMPTS), _FLAG)
    file = fetch(source, "facts.tsv", HUB, encoding=encoding)
    table, layout = read_table(file, schema, renames)
    table = table.complete(*(name for name in layout if name != "relation"))
    parse = {_PLAIN: _plain, _COUNTERFACT: _counterfact, _PROMPTS: _prompts}[layout]
    found = list(parse(table))
    lacking = [_lacks(fact, layout, need_prompt) for fact, _ in found]
    if all(lacking):
        raise file.error(f"no fact has {lacking[0]}; fill in the columns {needed}.")

    whole = (fact for (fact, _), lack in zip(found, lacking, strict=True) if not lack)
    repeats = repeat_causes(str(f.prompt) if need_prompt else f.statement() for f in whole)
    facts, causes = [], dict[int, str | None]()
    for (fact, rows), lack in zip(found, lacking, strict=True):
        if cause := f"of facts without {lack}" if lack else next(repeats) and REPEATED:
            causes |= dict.fromkeys(rows, cause)
            continue
        if layout == _PLAIN:  # Its rows are its expressions.
            again = dict(zip(rows, repeat_causes(fact.expressions), strict=True))
            causes |= {row: "repeating an expression" for row in rows if again[row]}
        facts.append(replace(fact, expressions=tuple(without_repeats(fact.expressions)[0])))
    table = table.without(map(causes.get, range(len(table.rows))))
    shown = _PROMPTS if need_prompt and layout != _COUNTERFACT else layout
    return Facts(tuple(facts), table.source(columns=shown))


def _lacks(fact: Fact, layout: tuple[str, ...], need_prompt: bool) -> str | None:
    if need_prompt and fact.prompt is None:
        return "a prompt"
    return "a relation" if layout == _PLAIN and not fact.relation else None


def _plain(table: Table) -> Iterator[tuple[Fact, list[int]]]:
    """Each fact with its rows, which need not be next to each other."""
    groups = defaultdict(list)
    for row, name in enumerate(table.names_in("fact")):
        groups[name].append(row)
    texts = table.texts("text")
    columns = {
        "relation": table.names_in("relation"),
        "prompt": table.texts("prompt"),
        "answer": table.answers("answer"),
    }
    for name, rows in groups.items():
        relation, prompt, answer = (_shared(table, rows, *column) for column in columns.items())
        cloze = (prompt, answer) if prompt and answer else (None, None)
        yield Fact(name, relation, tuple(texts[row] for row in rows), *cloze), rows


def _shared(table: Table, rows: list[int], name: str, column: list[str]) -> str:
    """The one value that a fact has in a column, on whichever of its rows it is written."""
    value = ""
    for row in rows:
        value = value or column[row]
        if column[row] not in ("", value):
            raise table.error(
                row,
                f"{name} is {quote(column[row])}, but {quote(value)} on an earlier row of this "
                "fact; keep one of them, or give the rows different facts.",
            )
    return value


def _prompts(table: Table) -> Iterator[tuple[Fact, list[int]]]:
    columns = *map(table.texts, ("fact", "relation", "prompt")), table.answers("answer")
    for row, (name, relation, prompt, answer) in enumerate(zip(*columns, strict=True)):
        yield Fact(name or str(row), relation, (), prompt, answer), [row]


def _counterfact(table: Table) -> Iterator[tuple[Fact, list[int]]]:
    lists = {name: table.values(name) for name in ("paraphrase_prompts", "generation_prompts")}
    records = zip(table.texts("case_id"), table.values("requested_rewrite"), strict=True)
    for row, (case, rewrite) in enumerate(records):
        template, subject, relation, answer = (
            table.text(_at(rewrite, path), row, f"requested_rewrite.{path}")
            for path in ("prompt", "subject", "relation_id", "target_true.str")
        )
        false = table.text(_at(rewrite, "target_new.str"), row, "target_new", required=False)
        prompts = [template.replace("{}", subject)]  # Not str.format: prompts hold other braces.
        for name, column in lists.items():
            if not isinstance(more := column[row] or [], list):
                raise table.error(row, f"{name} is not a list; make it a list of texts.")
            prompts += [table.text(prompt, row, f"one of {name}") for prompt in more]
        expressions = tuple(f"{prompt} {answer}." for prompt in dict.fromkeys(prompts))
        yield (
            Fact(case or str(row), relation, expressions, prompts[0], answer, false or None),
            [row],
        )


def _at(value: object, path: str) -> object:
    """The value at a dotted path through nested objects, or None."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value
