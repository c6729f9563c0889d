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
        ("It is so.,It is not.\n", "--style-columns TARGET,SOURCE"),
    ],
)
def test_refusals(write, refusal, content, cause):
    assert cause in refusal(read_styles, write(content))


def test_built_in_sample():
    assert read_styles().paired
