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


@pytest.mark.parametrize(
    "values",
    [
        "101",
        "YNy",
        "✓✗✓",
        ["1.0", "0.0", "1e0"],
        ["+1", "-1", "1"],
        ["TRUE", "no", "paraphrase"],
        ["Duplicate", "non-duplicate", "same"],
        ["WAHR", "FALSCH", "WAHR"],
        ["x", "", "X"],
    ],
)
def test_labels_split_the_pairs(write, values):
    pairs = read_pairs(path := write(labelled("Label", values)))
    assert (len(pairs), pairs[-1], pairs[:1]) == (2, ("a2", "b2"), (("a0", "b0"),))
    assert pairs.negatives == (("a1", "b1"),)
    assert pairs.source.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert pairs.source.describe() == (
        "Read 3 rows from data.csv: used 2 and left out 1 labelled as not paraphrases. "
        f"The first row used has sentence1 = 'a0', sentence2 = 'b0', Label = '{values[0]}'."
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("1110112", "line 8: label is '2'"),
        (["good", "bad"], "--positive VALUE (out of 'good', 'bad')"),
        ("00", "no row"),
    ],
)
def test_bad_labels(write, refusal, values, cause):
    assert cause in refusal(read_pairs, write(labelled("label", values)))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("y", "101"),
        ("y", "000"),
        ("valid", "101"),
        ("class_id", "101"),
        ("score", "425"),
        ("q", ["91%", "12%", "55%"]),
        ("q", ["91", "12", "55", "70", "8", "33"]),
        ("kind", ["good", "bad", "so-so"] * 2),
        ("ok", ["", "x", ""]),
        ("note", ["", "", "wrong"]),
        ("split", ["pos", "neg", "pos"]),
    ],
)
def test_a_likely_label_is_never_ignored(write, refusal, name, values):
    path = write(labelled(name, values))
    assert f"'{name}' may be the label" in refusal(read_pairs, path)
    assert "may be the label" in refusal(read_pairs, path, columns=["sentence1", "sentence2"])
    assert len(read_pairs(path, columns=["sentence1", "sentence2", "none"])) == len(values)


@pytest.mark.parametrize(
    ("name", "values"),
    [("id", "01"), ("pairID", "11"), ("n", "1234"), ("note", ["sic", "", "ask"]), ("by", "zz")],
)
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
        f"1\t{i}\t{i}\t{text}\tIt is {i}.\r\n" for i, text in enumerate(texts)
    )
    assert len(list(csv.reader(io.StringIO(content), delimiter="\t"))) < 21  # the fault is there
    pairs = read_pairs(write(content, "train.txt"))
    assert (pairs.source.rows_read, list(pairs)) == (
        20,
        [(text, f"It is {i}.") for i, text in enumerate(texts)],
    )


def test_quotes_enclose_cells_as_in_qqp(write):
    header = "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n"
    rows = '0\t1\t2\t"What is ""it""?"\t"Two\nlines?"\t1\n1\t3\t4\tWhy?\tHow?\t0\n'
    pairs = read_pairs(write(header + rows, "dev.tsv"))
    assert (pairs.source.rows_read, list(pairs)) == (2, [('What is "it"?', "Two\nlines?")])


def test_built_in_sample():
    pairs = read_pairs()
    assert (pairs.source.name, pairs.source.rows_read) == ("built-in sample", len(pairs))


@pytest.mark.parametrize(
    ("name", "rows", "positive", "repeats"),
    [
        ("mrpc/msr_paraphrase_train.txt", 4076, 2753, 0),
        ("mrpc/glue_tokenized/msr_paraphrase_train.txt", 4076, 2753, 0),
        ("paws/dev.tsv", 8000, 3522, 18),
        ("qqp/qqp_dev.tsv", 9917, 4972, 1),
    ],
)
def test_public_corpora(corpora, name, rows, positive, repeats):
    pairs = read_pairs(corpora / name)
    assert (pairs.source.rows_read, len(pairs)) == (rows, positive)
    assert len(pairs.negatives) == rows - positive - repeats
    quotes = sum(text.count('"') for pair in (*pairs, *pairs.negatives) for text in pair)
    in_file = (corpora / name).read_bytes().count(b'"')
    assert quotes < in_file / 2 if "qqp" in name else quotes == in_file


HEADER = ("sentence1", "sentence2")


def with_labels(pairs, yes, no):
    """Each pair with a label of `yes`, then each first text beside the wrong second one."""
    others = [(a, b) for (a, _), (_, b) in zip(pairs, pairs[1:] + pairs[:1], strict=True)]
    return [
        (*pair, labels[n % len(labels)])
        for group, labels in ((pairs, yes), (others, no))
        for n, pair in enumerate(group)
    ]


@pytest.mark.parametrize(
    ("header", "yes", "no"),
    [
        ((*HEADER, "relation"), ["paraphrase"], ["unrelated", "contradiction"]),
        ((*HEADER, "paraphrase?"), ["x"], [""]),
        (("text", "text_pair", "paraphrase"), [1], [0]),
    ],
)
def test_labels_that_speak_for_themselves(write_rows, pairs, header, yes, no):
    read = read_pairs(write_rows([header, *with_labels(pairs, yes, no)]))
    assert (list(read), len(read.negatives)) == (pairs, len(pairs))


@pytest.mark.parametrize(
    ("header", "yes", "no", "option", "answer"),
    [
        ((*HEADER, "rating"), [5, 4], [1, 2], "rating' --threshold 4", {"threshold": 4}),
        ((*HEADER, "label"), ["4,5", 5], ["0,25", 3], "--threshold 3.8", {"threshold": 3.8}),
        ((*HEADER, "label"), [0], [1, 2], "--positive VALUE", {"positive": 0}),
        ((*HEADER, "gold"), ["same", "near"], ["far"], "--positive", {"positive": "Same,near"}),
        (("text", "other", "paraphrase"), [1], [0], "holds labels", {"columns": "text,other"}),
        (("left", "right", "label"), [1], [0], "--columns 'left,right'", {"columns": [1, 2]}),
        ((*HEADER, ""), ["x"], [""], "sentence2,3'", {"columns": [*HEADER, 3]}),
        ((), [1], [0], "--columns '1,2,3'", {"columns": "1,2,3"}),
    ],
)
def test_a_refusal_names_the_option_that_reads_the_file(
    write_rows, refusal, pairs, header, yes, no, option, answer
):
    path = write_rows([header, *with_labels(pairs, yes, no)])
    assert option in refusal(read_pairs, path)
    read = read_pairs(path, **answer)
    assert (list(read), len(read.negatives)) == (pairs, len(pairs))


@pytest.mark.parametrize("label", ["", "n/a", "-1", "#DIV/0!", "unsure"])
def test_a_row_without_a_usable_label_is_on_neither_side(write, label):
    pairs = read_pairs(write(labelled("label", ["1", "0", label, "1"])))
    assert (len(pairs), len(pairs.negatives)) == (2, 1)
    assert pairs.source.lines == {"without a usable label": (4,)}


def test_scored_corpora(write, write_rows, pairs):
    rows = with_labels(pairs, ["4.200", "5.000"], ["0.500", "3.800"])
    sick = [(n, a, b, s, ["NEUTRAL", "ENTAILMENT"][n % 2]) for n, (a, b, s) in enumerate(rows)]
    header = ("pair_ID", "sentence_A", "sentence_B", "relatedness_score", "entailment_judgment")
    assert list(read_pairs(write_rows([header, *sick], "sick.txt"), threshold=4)) == pairs
    # The STS benchmark has no header, and only some of its rows name their origin.
    sts = "".join(
        f"main-news\tMSRpar\t2012test\t{n:04}\t{s}\t{a}\t{b}" + "\tbbc\tcnn" * (n > 17) + "\n"
        for n, (a, b, s) in enumerate(rows)
    )
    assert list(read_pairs(write(sts), threshold=4)) == pairs


@pytest.mark.parametrize(
    ("above", "below", "cause", "line"),
    [
        ([("Original sentence", "Its paraphrase")], [], "second header", 2),
        ([("Satz", "Umschreibung des Satzes")], [], "second header", 2),
        ([("The first sentence of the pair", "The text that restates it")], [], "second header", 2),
        ([], [("Total", 12)], "footer", 14),
        ([], [("Number of pairs in this file", 12)], "footer", 14),
        ([], [("Exported on 2024-01-02",)], "footer", 14),
        ([], [("Source: our own survey", " made in March 2024.")], "footer", 14),
    ],
)
def test_captions_and_footers_are_no_pairs(write_rows, pairs, above, below, cause, line):
    read = read_pairs(write_rows([HEADER, *above, *pairs, *below]))
    assert (list(read), read.source.lines) == (pairs, {f"taken for a {cause}": (line,)})


def test_short_pairs_at_the_ends_are_kept(write_rows, pairs):
    punctuated = [("Hi.", "Hello."), *pairs, ("谢谢你。", "多谢。")]
    like_others = [("hi", "hello"), *pairs[:6], ("bye", "see you"), *pairs[6:], ("30", "thirty")]
    for rows in (punctuated, like_others):
        assert list(read_pairs(write_rows([HEADER, *rows]))) == rows


def test_a_file_without_a_header(write_rows, pairs):
    for rows in (
        [(*pair, 1) for pair in pairs],
        [(n, *pair) for n, pair in enumerate(pairs)],
        [("", 0, 1), *((n, *pair) for n, pair in enumerate(pairs))],
    ):
        assert list(read_pairs(write_rows(rows, "a.tsv"))) == pairs


def test_copies_add_no_pair(write_rows, pairs):
    (a, b), (c, d) = pairs[:2]
    extra = [(a, b.replace(" ", "  "), 1), (b, a, 1), (a, a, 1), (d, c, 0), (a, d, 0), (d, a, 0)]
    read = read_pairs(write_rows([(*HEADER, "label"), *((*p, 1) for p in pairs), *extra]))
    assert (list(read), read.negatives) == ([pairs[0], *pairs[2:]], ((a, d),))
    assert read.source.lines == {
        "labelled both ways": (3, 17),
        "repeating an earlier one": (14,),
        "reversing an earlier one": (15, 19),
        "with identical sides": (16,),
    }
    assert read.source.rows_used + sum(read.source.left_out.values()) == read.source.rows_read == 18
