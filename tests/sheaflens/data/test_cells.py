import pytest

from sheaflens.data import without_repeats
from sheaflens.data.columns import Schema
from sheaflens.data.files import fetch
from sheaflens.data.formats import read_table
from sheaflens.errors import InputError


@pytest.fixture
def column(write):
    def column(*cells):
        path = write("n;x\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells)))
        return read_table(fetch(path), Schema([("n", "x")], ""))[0]

    return column


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["950", "1.000", "1.050"], [950, 1000, 1050]),
        (["950", "1,000"], [950, 1000]),
        (["5", "3.125", "4.000"], [5, 3.125, 4]),
        (["1.000", "0.5"], [1, 0.5]),
        (["1.000", "2,5", "1.234,5"], [1000, 2.5, 1234.5]),
        (["1\u202f000", "\u22122", "1e3", "１２"], [1000, -2, 1000, 12]),
        (["1", "nan", "inf", "", "1.2.3"], [1, None, None, None, None]),
    ],
)
def test_a_column_of_numbers_keeps_one_convention(column, cells, numbers):
    assert column(*cells).numbers("x") == numbers


@pytest.mark.parametrize("cells", [("50", "1.000"), ("3", "4,200")])
def test_an_unclear_separator_is_refused(column, cells):
    with pytest.raises(InputError, match=r"line 3: .* thousands or decimals"):
        column(*cells).numbers("x")


def test_equal_numbers_are_one_category(column):
    assert column("0", "１", "0.0", "1.00").categories("x") == ["0", "1", "0", "1"]


def test_lists_given_in_python_lose_their_repeats():
    kept, left_out = without_repeats([("a", "b"), ("b", "a"), ("c", "c"), ("a ", "b"), ("a", "B")])
    assert (kept, list(left_out.values())) == ([("a", "b"), ("a", "B")], [1, 1, 1])
    assert without_repeats([1, 2, 11], by=lambda n: str(n)[-1])[0] == [1, 2]
