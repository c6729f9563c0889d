import bz2
import csv
import gzip
import io
import json
import lzma
import random
import zipfile

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from sheaflens.data import files, read_pairs

PAIRS = [("Café one", "NA"), ("007", "=1+1")]
CLEAN = "sentence1,sentence2\nCafé one,NA\n007,=1+1\n"
RECORDS = [{"sentence1": a, "sentence2": b} for a, b in PAIRS]
COLUMNS = {"sentence1": ["Café one", "007"], "sentence2": ["NA", "=1+1"]}

SAVED = {
    "clean.csv": CLEAN,
    "semicolons.csv": CLEAN.replace(",", ";"),
    "tabs.txt": CLEAN.replace(",", "\t"),
    "pipes.CSV": CLEAN.replace(",", " | "),
    "excel.csv": "\ufeffsep=,\r\n" + CLEAN.replace("\n", ",\r\n") + ",,\r\n",
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "decomposed.csv": CLEAN.replace("é", "e\u0301"),
    "header.csv": CLEAN.replace("sentence1,sentence2", '"Sentence 1", SENTENCE_2 '),
    "title.csv": "My pairs,\n,\n" + CLEAN.replace("NA\n", "NA\n  \n,\n"),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "fenced.json": f"```json\n{json.dumps(RECORDS)}\n```",
    "markdown.md": "| a | b |\n|:---|---|\n| Café one | NA |\n| 007 | =1+1 |\n",
    "invisible.csv": CLEAN.replace("sentence2", "sentence\xa02\u200b"),
    "pandas.json": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "objects.txt": "\n".join(map(json.dumps, RECORDS)),
    "indexed.csv": ",sentence1,sentence2\n5,Café one,NA\n6,007,=1+1",
    "objects.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps(COLUMNS),
    "lists.json": json.dumps(PAIRS),
    "lists-with-header.json": json.dumps([list(COLUMNS), *PAIRS]),
    "objects.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "commas.jsonl": "".join(f"{json.dumps(record)},\n" for record in RECORDS),
    "shuffled.csv": ",sentence1,sentence2\n9,Café one,NA\n4,007,=1+1",
    "versioned.json": json.dumps(COLUMNS | {"version": 1}),
    "r.tsv": '"sentence1"\t"sentence2"\n"1"\t"Café one"\t"NA"\n"2"\t"007"\t"=1+1"\n',
    "text.xls": CLEAN.replace(",", "\t"),
    "split.json": json.dumps({"columns": list(COLUMNS), "index": [0, 1], "data": PAIRS}),
    "index.json": json.dumps(dict(enumerate(RECORDS))),
    "table.json": json.dumps({"schema": {"fields": [{"name": "sentence1"}]}, "data": RECORDS}),
    "beside.json": json.dumps({"authors": [{"name": "x"}], "tags": ["y"], "pairs": RECORDS}),
    "nested.json": json.dumps({"result": {"data": RECORDS}}),
    "lists-of-one.json": json.dumps([{k: [v] for k, v in each.items()} for each in RECORDS]),
    "a.csv.gz": gzip.compress(CLEAN.encode(), mtime=0),
    "unpacked.csv.gz": CLEAN,
    "a.json.bz2": bz2.compress(json.dumps(PAIRS).encode()),
    "a.xz": lzma.compress(CLEAN.encode()),
    **{f"{each}.csv": CLEAN.encode(each) for each in ("utf-16", "utf-16-be", "utf-32", "cp1252")},
    "lists.jsonl": "\n".join(map(json.dumps, PAIRS)),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_reads_alike(write, name):
    pairs = read_pairs(write(SAVED[name], name))
    assert list(pairs) == PAIRS
    assert pairs.source.rows_read == 2


@pytest.mark.parametrize("separator", "\t,;|")
def test_what_the_csv_module_writes_comes_back(write, separator):
    rng = random.Random(0)
    pieces = ["word", " ", '"', ", ", "; ", " | ", "'", "\\", "\u2028", "猫", "\nnext"]
    texts = ["".join(rng.choices(pieces, k=6)).lstrip() + "end" for _ in range(400)]
    pairs = list(zip(texts[::2], texts[1::2], strict=True))
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("a", "b"), *pairs])
    assert list(read_pairs(write(out.getvalue()))) == pairs


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("texts", [('"Open', "end"), ('"Hi" he said', "end"), ('"Open', 'shut"')])
def test_stray_quotes_stay_text_and_join_no_rows(write, separator, texts):
    pairs = [(texts[0], "one"), ("middle", "two"), (texts[1], "three")]
    assert list(read_pairs(write("\n".join(map(separator.join, [("a", "b"), *pairs]))))) == pairs


@pytest.mark.parametrize(
    "first", [("Well, it rains.", "It is wet."), ("it is wet out here", "it is damp out here")]
)
def test_a_file_without_a_header_keeps_its_first_row(write, first):
    pairs = [first, ("hi", "hello")]
    assert list(read_pairs(write("\n".join(map("\t".join, pairs))))) == pairs


def test_rows_outside_the_table_are_counted(write):
    source = read_pairs(write(f"stray,row\n{CLEAN}\ufeff{CLEAN}")).source
    assert (source.rows_read, source.rows_used) == (6, 2)
    assert source.lines == {
        "above the header": (1,),
        "repeating the header": (5,),
        "repeating an earlier one": (6, 7),
    }


def test_json_values_keep_their_spelling(write):
    pairs = read_pairs(write("[[1.50, 1e3], [true, false]]", "a.json"))
    assert list(pairs) == [("1.50", "1e3"), ("true", "false")]


def test_json_lines_are_not_taken_for_two_columns_of_sentences(write):
    pair = ("It rains on the town today.", "The town gets some rain today.")
    assert list(read_pairs(write(json.dumps(pair) + "\n", "a.txt"))) == [pair]


def test_parquet(tmp_path, write, refusal):
    pq.write_table(pa.table(COLUMNS | {"label": [True, False]}), path := tmp_path / "a.parquet")
    assert list(read_pairs(path)) == PAIRS[:1]
    assert "not a whole Parquet" in refusal(read_pairs, write(path.read_bytes()[:-9], "b.parquet"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", " \n", "is empty"),
        ("a.csv", "```\n```", "no column is named"),
        ("a.csv", "a,b\n", "no rows"),
        ("a.csv", "hi,hello\nbye,later\n", "no column is named sentence1"),
        ("a.csv", "Title\nleft,right\nx,y\n", "above 'left', 'right'"),
        ("a.csv", "a,b,A\nx,y,z\n", "2 columns are named a"),
        ("a.csv", "a,b\nx,y\nWell, no,z\n", "line 3: there are 3 cells"),
        ("a.csv", "a,b,note\nx,y,\nWell, no,z,\n", "line 3: there are 4 cells"),
        ("a.csv", 'a,b\n"x, y",z\n"open,z\n', "line 3: a quote"),
        ("a.tsv", 'a\tb\n"x ""y"""\tz\n"open\tz\n', "line 3: a quote"),
        ("a.csv", 'a,b\n"x\ny",z\n\nw,\n', "line 5: b is empty"),
        ("a.csv", CLEAN.encode() + b"caf\xe9,x", "line 4: the encoding is not utf-8"),
        ("a.csv", CLEAN + "x\0,y", "line 4: a NUL"),
        ("a.xlsx", b"PK", "not a whole workbook"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot be unpacked"),
        ("a.pkl", b"x", "are not read"),
        (
            "a.txt",
            "Well, it rains on the town today.\nNo, it is dry all over.\n",
            "no header above 'Well, it rains",
        ),
        ("a.csv", 'a,b\n"Say \\"hi\\"",y\n', "line 2: a quote"),
        ("a.csv", 'a,b\n"x" ,"y"\n', "no space after them"),
        ("a.csv", "The text as it was written,The text as it was put\nSo so.,No no.", "no column"),
        ("a.json", '[{"a": "x", "b": "y", "a": "z"}]', "the key 'a' twice"),
        ("a.json", "[]", "no rows"),
        ("a.json", '[["x\\u0000", "y"]]', "record 1: column 1 holds a NUL"),
        ("a.json", '// pairs\n[["x", "y"]]', "in '// pairs"),
        ("a.json", '[["x", "y"],]', "no comma after a last item"),
        ("a.json", '[["x", "y"],\n["z"]]', "record 2: this is not a list of 2"),
        ("a.json", '[{"a": ["x", "z"], "b": "y"}]', "record 1: a holds"),
        ("a.json", '[["\\ud83d", "y"]]', "surrogate"),
        ("a.jsonl", '{"a": "x", "b": "y"}\n\n{"a": "x"}', "line 3: b is empty"),
        ("a.jsonl", '{"a": "x", "b": "y"}\n{"a": "x",', "line 2, column"),
        ("a.jsonl", '{"a": "x", "b": "y"}\n"z"', "line 2: this is not a JSON object"),
    ],
)
def test_a_refusal_names_its_cause(write, refusal, name, content, cause):
    assert cause in refusal(read_pairs, write(content, name))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
@pytest.mark.parametrize("name", ["clean.csv", "objects.json", "columns.json", "lists.jsonl"])
def test_limits(write, refusal, monkeypatch, limit, name):
    monkeypatch.setattr(files, limit, 1)
    assert "over the limit" in refusal(read_pairs, write(SAVED[name], name))


def test_a_cell_has_a_limit(write, refusal):
    content = f'a,b\n"{"x" * (csv.field_size_limit() + 1)}",y\n'
    assert "line 2: a cell is over the limit" in refusal(read_pairs, write(content))


def test_parquet_is_measured_unpacked(tmp_path, refusal, monkeypatch):
    pq.write_table(pa.table(dict.fromkeys("ab", ["x" * 100] * 1000)), path := tmp_path / "a")
    monkeypatch.setattr(files, "MAX_BYTES", 2 * path.stat().st_size)
    assert "over the limit" in refusal(read_pairs, path)


def test_a_refusal_lists_the_header_and_not_the_title(write, refusal):
    path = write("Sample, March 2026;;\nNr;Left;Right\n1;One, two.;Two, one.\n2;Yes.;Sure.\n")
    assert "(found 'Nr', 'Left', 'Right')" in refusal(read_pairs, path)


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("a.csv", "Well, no,z", "with too many cells"),
        ("a.csv", "x,", "with b empty"),
        ("a.csv", "#REF!,x", "with a empty"),
        ("a.jsonl", '{"a": "x", "b": null}', "with b empty"),
        ("a.jsonl", '{"a": "x", "b', "not valid as a record"),
    ],
)
def test_a_bad_row_is_counted_with_its_line(write, name, bad, cause):
    good = [(f"a{n}", f"b{n}") for n in range(4)]
    lines = ["a,b", *map(",".join, good)]
    if name == "a.jsonl":
        lines = ["", *(json.dumps({"a": a, "b": b}) for a, b in good)]
    pairs = read_pairs(write("\n".join([*lines[:3], bad, *lines[3:]]), name))
    assert list(pairs) == good
    assert f"used 4 and left out 1 {cause} (line 4)." in pairs.source.describe()


def test_arrow_files(tmp_path):
    table = pa.table(COLUMNS)
    pyarrow.feather.write_feather(table, tmp_path / "a.feather")
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as stream:
        stream.write_table(table)
    assert (
        list(read_pairs(tmp_path / "a.feather")) == list(read_pairs(tmp_path / "a.arrow")) == PAIRS
    )


def test_the_path_chooses_among_several_tables(tmp_path, write, refusal):
    path = write(json.dumps({"train": RECORDS[:1], "test": RECORDS[1:]}), "a.json")
    assert "as in 'a.json#train'" in refusal(read_pairs, path)
    assert list(read_pairs(f"{path}#test")) == PAIRS[1:]
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for name in ("d/one.csv", "__MACOSX/d/._one.csv", "README.txt"):
            archive.writestr(name, CLEAN)
    assert list(read_pairs(path)) == PAIRS
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("two.json", json.dumps(PAIRS[1:]))
    assert "as in 'a.zip#d/one.csv'" in refusal(read_pairs, path)
    assert list(read_pairs(f"{path}#two.json")) == PAIRS[1:]
    assert list(read_pairs(write(CLEAN, "a#1.csv"))) == PAIRS


def test_a_compressed_file_is_measured_unpacked(write, refusal, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    assert "over the limit" in refusal(read_pairs, write(gzip.compress(b"a,b\n" * 1000), "a.gz"))
