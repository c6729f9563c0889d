import base64
import csv
import io
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import sheaflens as sl
from sheaflens.report import plots
from sheaflens.report.section import Plot, Section, shown
from sheaflens.report.tidy import as_csv

NAMES = ["energies", "spectrum", "stability"]


def test_a_saved_result_has_the_pages_plots_and_draws_each_once(analysis, tmp_path, monkeypatch):
    drawn, calls = plots.drawn, []
    monkeypatch.setattr(plots, "drawn", lambda *given: calls.append(given) or drawn(*given))
    analysis.save(tmp_path)
    files, page = sorted(tmp_path.glob("plots/*")), (tmp_path / "report.html").read_bytes()
    assert [file.name for file in files] == [f"{name}.svg" for name in NAMES]
    assert len(calls) == 3
    assert all(base64.b64encode(file.read_bytes()) in page for file in files)
    assert "H⁰: content" in ElementTree.parse(files[1]).getroot().itertext()


def test_a_loaded_result_gives_pdfs_without_type_3_fonts(analysis, tmp_path):
    analysis.save_plots(tmp_path)
    for name in NAMES:
        pdf = (tmp_path / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf
    with pytest.raises(sl.InputError, match="already holds files"):
        analysis.save_plots(tmp_path)
    with pytest.raises(sl.InputError, match="use svg, pdf"):
        analysis.save_plots(tmp_path / "other", "png")
    assert len(list(tmp_path.iterdir())) == 3


def test_any_label_stays_text_and_any_name_is_a_file_of_its_own():
    label = r"$\alpha$ $\bad{$ 猫 </svg>"
    plot = Plot(lambda canvas: canvas.text(0, 0, label + "\x1b"), "", name="../A b")
    section = Section("", "", plots=[plot, plot])
    files = plots.plot_files([section], "svg")
    assert list(files) == ["a-b.svg", "a-b-2.svg"] and len(set(files.values())) == 1
    assert label + "\ufffd" in ElementTree.fromstring(files["a-b.svg"]).itertext()
    assert list(plots.plot_files([section], "pdf")) == ["a-b.pdf", "a-b-2.pdf"]


def test_a_table_has_a_row_for_each_figure(analysis, sweep_of):
    figures = {"x": sl.Figure(2, 1, 3.5), "y": sl.Figure(None, null=0.5)}
    assert replace(analysis, summary=figures).to_table().to_pylist() == [
        {"figure": "x", "value": 2.0, "low": 1.0, "high": 3.5, "null": None},
        {"figure": "y", "value": None, "low": None, "high": None, "null": 0.5},
    ]
    table = sweep_of("007", "NA").to_table()
    assert table["data"].to_pylist() == ["007", "NA", "007"]
    assert table["value"].to_pylist() == [-0.5, -0.5, None]


def test_a_spreadsheet_keeps_the_csvs_text_as_text(sweep_of):
    guarded, plain = ["=1+1", "@a", "-x", "007", "1e3", "3/4"], ["NA", "7b.csv", 'é, "x"']
    text = as_csv(sweep_of(*guarded, *plain).to_table()).decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))[:-1]
    assert [row["data"] for row in rows] == [f"'{name}" for name in guarded] + plain
    assert rows[0]["value"] == "-0.5"


def test_a_name_that_is_not_utf_8_is_saved(sweep_of, tmp_path):
    (result := sweep_of("caf\udce9.csv")).save(tmp_path)
    assert sl.load(tmp_path) == result


def test_rounding_below_zero_is_not_shown():
    assert shown(sl.Figure(0.02, -2e-9, 0.13)) == "0.0200 [0.00, 0.130]"
    assert shown(sl.Figure(1e-9, -2e-9, 4e-9)) == "1.00e-09 [-2.00e-09, 4.00e-09]"
