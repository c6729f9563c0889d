"""A finished run is printed and kept, and a long one resumes."""

import errno
import shutil
import tempfile
from pathlib import Path

import frozen
import pytest
from rich.console import Console

import sheaflens as sl
from sheaflens.cli.finishing import finish
from sheaflens.results.part import Part
from sheaflens.storage.resumable import ResumableFolder

PART = Part({"x": sl.Figure(1.0)}, details={"rows": [1, 2]})


@pytest.fixture
def result(monkeypatch, tmp_path):
    monkeypatch.setattr("sheaflens.report.page.report_files", lambda _: {"report.html": b""})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    (tmp_path / "disk" / "out").mkdir(parents=True)
    return sl.load(frozen.FOLDER / "retrieve")


def fill(monkeypatch, disk):
    write = Path.write_bytes

    def write_unless_full(path, data):
        if disk in path.parents:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_unless_full)


@pytest.mark.parametrize(
    ("appears", "kept_in"), [(".DS_Store", "out"), ("Thumbs.db", "out"), ("result.json", "out-2")]
)
def test_a_file_that_appears_in_the_folder_costs_nothing(
    result, tmp_path, appears, kept_in, capsys
):
    (theirs := tmp_path / "disk" / "out" / appears).write_text("theirs")
    finish(result, theirs.parent)
    assert sl.load(tmp_path / "disk" / kept_in) == result and theirs.read_text() == "theirs"
    assert f"{kept_in}/report.html" in capsys.readouterr().out


def test_a_full_disk_sends_the_result_to_another(result, tmp_path, monkeypatch, capsys):
    fill(monkeypatch, tmp_path / "disk")
    finish(result, tmp_path / "disk" / "out")
    assert sl.load(tmp_path / "temporary" / "out-2") == result
    assert "No space left" in capsys.readouterr().out


def test_a_result_that_no_disk_takes_is_still_printed(result, tmp_path, monkeypatch, capsys):
    fill(monkeypatch, tmp_path)
    with pytest.raises(sl.InputError, match=r"could not be saved.*No space left"):
        finish(result, tmp_path / "disk" / "out")
    assert "sheaflens retrieve" in capsys.readouterr().out


def test_a_result_that_cannot_be_printed_is_still_saved(result, tmp_path, monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr(Console, "print", closed)
    with pytest.raises(BrokenPipeError):
        finish(result, tmp_path / "disk" / "out")
    assert sl.load(tmp_path / "disk" / "out") == result


def test_a_damaged_piece_is_run_again_and_a_newer_one_is_refused(tmp_path):
    folder, path = ResumableFolder(tmp_path), tmp_path / "steps" / "a.json"
    assert folder.record("a", PART) == folder.finished("a") == PART
    for damaged in (path.read_bytes()[:-5], b"[]", b'{"format_version": 2}'):
        path.write_bytes(damaged)
        assert folder.finished("a") is None
    path.write_text('{"format_version": 9}')
    with pytest.raises(sl.InputError, match="upgrade sheaflens"):
        folder.finished("a")


def test_runs_are_never_mixed(tmp_path):
    folder = ResumableFolder(tmp_path / "out")
    for _ in range(2):
        folder.claim({"seed": 1, "layers": (1, 2)})
        folder.claim({"facts": "a"}, "facts")
    folder.check({"seed": 1})
    for identity, name, difference in [
        ({"seed": 2, "layers": (1, 2)}, "run", r"seed \(1, not 2\)"),
        ({"seed": 1}, "run", "layers"),
        ({"facts": "b"}, "facts", "facts"),
    ]:
        with pytest.raises(sl.InputError, match=f"differs in its {difference}"):
            folder.claim(identity, name)
    with pytest.raises(sl.InputError, match="already holds files"):
        ResumableFolder(tmp_path).claim({"seed": 1})
    earlier = shutil.copytree(frozen.FOLDER / "reproduce", tmp_path / "earlier")
    with pytest.raises(sl.InputError, match="differs in its sheaflens version"):
        ResumableFolder(earlier).claim({"seed": 1})
