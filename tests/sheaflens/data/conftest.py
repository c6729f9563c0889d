import csv
import io
from pathlib import Path

import pytest

from sheaflens.data import read_pairs
from sheaflens.errors import InputError


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def pairs():
    return [*read_pairs()[:11], ("The café opens at nine.", "Zoë says it opens at 9 a.m.")]


@pytest.fixture
def write_rows(write):
    def write_rows(rows, name="data.csv", encoding="utf-8"):
        out = io.StringIO()
        csv.writer(out, delimiter="," if name.endswith(".csv") else "\t").writerows(rows)
        return write(out.getvalue().encode(encoding), name)

    return write_rows


@pytest.fixture
def refusal():
    """The message with which a reader refuses a file: one line that names the file."""

    def refusal(reader, path, **options):
        with pytest.raises(InputError) as caught:
            reader(path, **options)
        (message,) = str(caught.value).splitlines()
        assert Path(path).name in message
        return message

    return refusal
