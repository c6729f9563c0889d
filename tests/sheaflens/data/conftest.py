from pathlib import Path

import pytest

from sheaflens.errors import InputError


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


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
