"""Facts, each put in several ways: CounterFact's records or a plain table."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from sheaflens.data.files import Location, fetch
from sheaflens.data.formats import read_table
from sheaflens.data.source import Sourced
from sheaflens.data.table import Renames, Schema, Table, column_renames, quote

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


def read_facts(source: Location = None, *, columns: Renames = None) -> Facts:
    """Read a file, "counterfact", or with None the built-in sample.

    `columns` gives the file's own names, as in `{"text": "sentence"}`.
    """
    return _read(source, columns, need_prompt=False)


def read_prompts(source: Location = None, *, columns: Renames = None) -> Facts:
    """Read the facts that have a prompt, or a table of only prompts and answers."""
    return _read(source, columns, need_prompt=True)


def _read(source: Location, columns: Renames, *, need_prompt: bool) -> Facts:
    needed = "prompt and answer" if need_prompt else "fact, relation and text"
    schema = Schema(
        [_PLAIN, _COUNTERFACT, _PROMPTS] if need_prompt else [_PLAIN, _COUNTERFACT],
        f"name the columns {needed} in a header or with {_FLAG} NAME=COLUMN, or give "
        "CounterFact's records.",
    )
    renames = column_renames(columns, (*_PLAIN, *_PROMPTS), _FLAG)
    table, layout = read_table(fetch(source, "facts.tsv", HUB), schema, renames)
    parse = {_PLAIN: _plain, _COUNTERFACT: _counterfact, _PROMPTS: _prompts}[layout]
    facts, left_out = [], Counter[str]()
    for fact, rows in parse(table):
        if need_prompt and fact.prompt is None:
            left_out["of facts without a prompt"] += rows
            continue
        facts.append(fact)
        if layout == _PLAIN:
            left_out["repeating an expression"] += rows - len(fact.expressions)
    if not facts:
        raise table.file.error("no fact has a prompt; fill in the columns prompt and answer.")
    return Facts(tuple(facts), table.source(left_out))


def _plain(table: Table) -> Iterator[tuple[Fact, int]]:
    """Each fact with its number of rows, which need not be next to each other."""
    groups = defaultdict(list)
    for row, name in enumerate(table.categories("fact", required=True)):
        groups[name].append(row)
    texts = table.texts("text", required=True)
    columns = {"relation": table.categories("relation"), **{n: table.texts(n) for n in _PROMPTS}}
    for name, rows in groups.items():
        relation, prompt, answer = (_shared(table, rows, *column) for column in columns.items())
        relation = table.text(relation, rows[0], "relation")
        expressions = tuple(dict.fromkeys(texts[row] for row in rows))
        yield Fact(name, relation, expressions, *_cloze(table, rows[0], prompt, answer)), len(rows)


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


def _cloze(table: Table, row: int, prompt: str, answer: str) -> tuple[str | None, str | None]:
    """A prompt and its answer: both or neither."""
    if not prompt and not answer:
        return None, None
    return table.text(prompt, row, "prompt"), table.text(answer, row, "answer")


def _prompts(table: Table) -> Iterator[tuple[Fact, int]]:
    columns = map(table.texts, ("fact", "relation", *_PROMPTS))
    for row, (name, relation, prompt, answer) in enumerate(zip(*columns, strict=True)):
        yield Fact(name or str(row), relation, (), *_cloze(table, row, prompt, answer)), 1


def _counterfact(table: Table) -> Iterator[tuple[Fact, int]]:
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
        yield Fact(case or str(row), relation, expressions, prompts[0], answer, false or None), 1


def _at(value: object, path: str) -> object:
    """The value at a dotted path through nested objects, or None."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value
