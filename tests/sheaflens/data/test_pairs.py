import csv
import hashlib
import io

import pytest

from sheaflens.data import read_pairs
from sheaflens.errors import InputError


def labelled(name, values):
    return f"sentence1,sentence2,{name}\n" + "".join(
        f"a{row},b{row},{value}\n" for row, value in enumerate(values)
    )


@pytest.mark.parametrize("values", ["101", ["1.0", "0.0", "1e0"], ["TRUE", "no", "paraphrase"]])
def test_labels_split_the_pairs(write, values):
    pairs = read_pairs(path := write(labelled("Label", values)))
    assert (len(pairs), pairs[-1], pairs[:1]) == (2, ("a2", "b2"), (("a0", "b0"),))
    assert pairs.negatives == (("a1", "b1"),)
    assert pairs.source.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert pairs.source.describe() == (
        "Read 3 rows from data.csv: used 2 and left out 1 labelled as not paraphrases."
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1", "-1"], "line 3: label is '-1'"),
        (["1", ""], "line 3: label is empty"),
        ("00", "no row"),
    ],
)
def test_bad_labels(write, refusal, values, cause):
    assert cause in refusal(read_pairs, write(labelled("label", values)))


@pytest.mark.parametrize(
    ("name", "values"), [("y", "101"), ("score", "425"), ("kind", ["good", "bad"] * 2)]
)
def test_a_likely_label_is_never_ignored(write, refusal, name, values):
    path = write(labelled(name, values))
    assert f"'{name}' may be the label" in refusal(read_pairs, path)
    assert "may be the label" in refusal(read_pairs, path, columns=["sentence1", "sentence2"])
    assert len(read_pairs(path, columns=["sentence1", "sentence2", "none"])) == len(values)


@pytest.mark.parametrize(("name", "values"), [("id", "01"), ("note", ["x", "", "y"])])
def test_other_columns_are_ignored(write, name, values):
    assert len(read_pairs(write(labelled(name, values)))) == len(values)


def test_columns(write, refusal):
    path = write("left,right,y\nl1,r1,1\nl2,r2,0\n")
    assert list(read_pairs(path, columns=["Right", "left", "y"])) == [("r1", "l1")]
    assert "no column is named z" in refusal(read_pairs, path, columns=["left", "right", "z"])
    for columns in (["left"], ["left", "Left"], ["left", ""], "a,b,c,d"):
        with pytest.raises(InputError, match="--columns A,B"):
            read_pairs(path, columns=columns)


def test_unbalanced_quotes_lose_no_row_as_in_mrpc(write):
    texts = ['"We won, he said.', "No quote here.", '"It ended," she said.', 'We lost."'] * 5
    header = "\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\r\n"
    content = header + "".join(
        f"1\t{i}\t{i}\t{text}\tSo it is.\r\n" for i, text in enumerate(texts)
    )
    assert len(list(csv.reader(io.StringIO(content), delimiter="\t"))) < 21  # the fault is there
    pairs = read_pairs(write(content, "train.txt"))
    assert (pairs.source.rows_read, list(pairs)) == (20, [(text, "So it is.") for text in texts])


def test_quotes_enclose_cells_as_in_qqp(write):
    header = "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n"
    rows = '0\t1\t2\t"What is ""it""?"\t"Two\nlines?"\t1\n1\t3\t4\tWhy?\tHow?\t0\n'
    pairs = read_pairs(write(header + rows, "dev.tsv"))
    assert (pairs.source.rows_read, list(pairs)) == (2, [('What is "it"?', "Two\nlines?")])


def test_built_in_sample():
    pairs = read_pairs()
    assert (pairs.source.name, pairs.source.rows_read) == ("built-in sample", len(pairs))


@pytest.mark.parametrize(
    ("name", "rows", "positive"),
    [
        ("mrpc/msr_paraphrase_train.txt", 4076, 2753),
        ("mrpc/glue_tokenized/msr_paraphrase_train.txt", 4076, 2753),
        ("paws/dev.tsv", 8000, 3539),
        ("qqp/qqp_dev.tsv", 9917, 4973),
    ],
)
def test_public_corpora(corpora, name, rows, positive):
    pairs = read_pairs(corpora / name)
    assert (pairs.source.rows_read, len(pairs)) == (rows, positive)
    assert len(pairs.negatives) == rows - positive
    quotes = sum(text.count('"') for pair in (*pairs, *pairs.negatives) for text in pair)
    in_file = (corpora / name).read_bytes().count(b'"')
    assert quotes < in_file / 2 if "qqp" in name else quotes == in_file
