"""Turn what the user named (a path, a public data set or nothing) into bytes."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from sheaflens.errors import InputError

Location: TypeAlias = str | os.PathLike[str] | None
Hub: TypeAlias = Mapping[str, tuple[str, str]]  # short name -> (repository, file)

MAX_BYTES = 250_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 1_000
MAX_CELLS = 50_000_000  # Short rows are padded, so a small file can hold many.
SAMPLES = Path(__file__).parent / "samples"

_FENCED = re.compile(r"\A```\w*(\n.*\n)```\s*\Z", re.DOTALL)


@dataclass(frozen=True)
class File:
    name: str
    suffix: str
    data: bytes

    def error(self, problem: str, place: str = "") -> InputError:
        where = f"{self.name}, {place}" if place else self.name
        return InputError(" ".join(f"{where}: {problem}".splitlines()))

    def check_size(self, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
        if size > MAX_BYTES:
            limit = f"{MAX_BYTES // 10**6} MB"
        elif rows > MAX_ROWS:
            limit = f"{MAX_ROWS:,} rows"
        elif columns > MAX_COLUMNS:
            limit = f"{MAX_COLUMNS:,} columns"
        elif rows * columns > MAX_CELLS:
            limit = f"{MAX_CELLS:,} cells"
        else:
            return
        raise self.error(f"the data is over the limit of {limit}; save a part of it.")

    def text(self) -> str:
        """The content with line feeds, and without the code fence of one pasted from a chat."""
        fix = "save the file as UTF-8 text (in a spreadsheet, as CSV UTF-8)."
        try:
            text = self.data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = self.data.count(b"\n", 0, error.start) + 1
            raise self.error(f"the encoding is not UTF-8; {fix}", f"line {line}") from None
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise self.error(f"a NUL character is not text; remove it, or {fix}", f"line {line}")
        return fenced[1] if (fenced := _FENCED.match(text)) else text


def fetch(source: Location, sample: str, hub: Hub) -> File:
    """Load `source`: a key of `hub`, a path, or None for the built-in file `sample`."""
    if source is None:
        name, path = "built-in sample", SAMPLES / sample
    elif isinstance(source, str) and (name := source.lower()) in hub:
        if Path(source).is_file():
            raise InputError(
                f"{source} names both a file here and a public data set; write ./{source} for "
                "the file, or rename the file to get the data set."
            )
        path = _download(name, *hub[name])
    else:
        # Path.expanduser would raise on a file name such as "~draft.csv".
        path = Path(os.path.expanduser(source))  # noqa: PTH111
        name = path.name
    try:
        # `read` reserves all that it is asked for. A pipe does not tell its size.
        size = min(path.stat().st_size, MAX_BYTES) if path.is_file() else MAX_BYTES
        with path.open("rb") as stream:
            file = File(name, path.suffix.lower(), stream.read(size + 1))
    except OSError as error:
        others = f", or one of: {', '.join(hub)}" if hub else ""
        raise InputError(
            f"Cannot read {str(path)!r}: {error.strerror}; give the path of a file{others}."
        ) from None
    file.check_size(size=len(file.data))
    return file


def _download(name: str, repository: str, filename: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, filename, repo_type="dataset"))
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        raise InputError(
            f"Cannot download {name} ({type(error).__name__}); check the connection, or get "
            f"{filename} from the Hugging Face data set {repository} and give its path."
        ) from error
