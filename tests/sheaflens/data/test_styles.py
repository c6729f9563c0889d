import pytest

from sheaflens.data import read_styles


def test_casual_is_the_target(write):
    styles = read_styles(write("Formal,Casual\nGood day.,hey\nNo.,nah\n"))
    assert (styles.target, styles.source_texts) == (("hey", "nah"), ("Good day.", "No."))
    assert (styles.target_name, styles.source_name, styles.paired) == ("casual", "formal", True)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.tsv", "glad\tsad\nx\tz\ny\n"), ("a.json", '{"glad": ["x", "y"], "sad": ["z"]}')],
)
def test_columns_of_different_lengths_are_not_paired(write, name, content):
    styles = read_styles(write(content, name), columns=("glad", "sad"))
    assert (styles.target, styles.source_texts, styles.paired) == (("x", "y"), ("z",), False)
    assert styles.source.rows_used == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("target,source\nx,\n", "source is empty"),
        ("target,source\n,y\nx,z\n", "line 2: target is empty"),
        ("target,source,casual,formal\na,b,c,d\n", "'target,source' or --style-columns 'casual,"),
        ("It is so.,It is not.\n", "--style-columns TARGET,SOURCE"),
    ],
)
def test_refusals(write, refusal, content, cause):
    assert cause in refusal(read_styles, write(content))


def test_built_in_sample():
    assert read_styles().paired


def test_columns_that_say_where_a_text_came_from_are_no_styles(write_rows, pairs):
    rows = [("casual", "formal", "source", "target"), *((*p, "reddit", "casual") for p in pairs)]
    styles = read_styles(write_rows(rows))
    assert list(zip(styles.target, styles.source_texts, strict=True)) == pairs


def test_a_gap_or_a_repeat_leaves_the_other_rows_paired(write_rows, pairs):
    rows = [pairs[0], ("", "Alone."), *pairs[1:], pairs[0]]
    styles = read_styles(write_rows(rows), columns=(2, 1))
    assert list(zip(styles.source_texts, styles.target, strict=True)) == pairs
    assert styles.source.lines == {"with column 1 empty": (2,), "repeating an earlier one": (14,)}


def test_unpaired_texts_count_once(write):
    styles = read_styles(write("target,source\nx,p\nx,q\ny,\nx,\n"))
    assert (styles.target, styles.source_texts) == (("x", "y"), ("p", "q"))
