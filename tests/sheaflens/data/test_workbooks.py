import openpyxl
import pytest

from sheaflens.data import read_facts, read_pairs, read_prompts

HEADER = ("sentence1", "sentence2", "label")


@pytest.fixture
def workbook(tmp_path):
    def workbook(change=lambda book: None, **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        change(book)
        book.save(path := tmp_path / "book.xlsx")
        return path

    return workbook


def test_each_reader_finds_its_sheet(workbook, pairs):
    rows = [("My pairs",), (), HEADER, *((*pair, True) for pair in pairs), ("So.", "No.", 0)]
    quiz = [("prompt", "answer"), ("The century began in", 1900), ("A half is", 0.5)]
    path = workbook(Notes=[("Made in March",)], Pairs=[*rows, ("Oh.", "#N/A", 1)], Quiz=quiz)
    read = read_pairs(path)
    assert (list(read), read.negatives) == (pairs, (("So.", "No."),))
    assert "1 with sentence2 empty (row 17)" in read.source.describe()
    assert [fact.answer for fact in read_prompts(path)] == ["1900", "0.5"]


def test_the_path_chooses_among_sheets_that_fit(workbook, refusal, pairs):
    path = workbook(Train=[HEADER[:2], *pairs[:6]], Test=[HEADER[:2], *pairs[6:]])
    assert "as in 'book.xlsx#Train'" in refusal(read_pairs, path)
    assert list(read_pairs(f"{path}#test")) == pairs[6:]
    assert "no sheet is named 'Dev'" in refusal(read_pairs, f"{path}#Dev")


def test_a_table_away_from_the_corner_needs_no_header(workbook, pairs):
    assert list(read_pairs(workbook(S=[(), *((None, *pair) for pair in pairs)]))) == pairs


def test_a_cell_merged_downwards_belongs_to_each_row(workbook):
    rows = [("fact", "relation", "text"), ("f", "r", "one"), (None, None, "two")]
    path = workbook(lambda book: book["S"].merge_cells("A2:A3"), S=rows)
    assert read_facts(path)[0].expressions == ("one", "two")


def test_a_far_cell_is_refused_before_it_fills_memory(workbook, refusal, pairs):
    path = workbook(lambda book: book["S"].cell(900_000, 900, "x"), S=pairs)
    assert "over the limit" in refusal(read_pairs, path)
