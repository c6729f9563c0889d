"""Turn what the user named (a path, a public data set or nothing) into bytes, and then text."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from sheaflens.data.encodings import likely_encodings
from sheaflens.errors import InputError

Location: TypeAlias = str | os.PathLike[str] | None
Hub: TypeAlias = Mapping[str, tuple[str, str]]  # short name -> (repository, file)

MAX_BYTES = 250_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 1_000
MAX_CELLS = 50_000_000  # Short rows are padded, so a small file can hold many.
SAMPLES = Path(__file__).parent / "samples"

_FENCED = re.compile(r"\A```\w*(\n.*\n)```\s*\Z", re.DOTALL)
_COMPRESSED: dict[bytes | tuple[bytes, ...], Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    tuple(b"BZh%d1AY" % level for level in range(1, 10)): bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_CLUTTER = re.compile(r"(^|/)(\.|__MACOSX/|readme|licen[cs]e)|/$", re.IGNORECASE)
# What unpacking a broken file raises.
DAMAGED: tuple[type[Exception], ...] = (OSError, EOFError, RuntimeError, ValueError)
DAMAGED += (zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@dataclass(frozen=True)
class File:
    """A file's content, unpacked. `suffix` is the content's own, so `.csv` for `a.csv.gz`."""

    name: str
    suffix: str
    data: bytes
    sha256: str = ""  # of the file as it is stored, if that is not `data`
    part: str | None = None  # the sheet, member or list that follows # in the path
    stated_encoding: str | None = None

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

    def choose(self, kind: str, parts: Collection[str], fitting: Collection[str]) -> str:
        """The part that the path names, or else the only one that fits what is being read."""
        if self.part is not None:
            parts, fitting = list(parts), [p for p in parts if p.lower() == self.part.lower()]
            problem = f"no {kind} is named {self.part!r}"
        else:
            parts = fitting = list(fitting or parts)
            problem = f"more than one {kind} could hold the data"
        if len(fitting) == 1:
            return fitting[0]
        if not parts:
            raise self.error("the file is empty; save or export it again.")
        stem = self.name.removesuffix(f"#{self.part}")
        raise self.error(
            f"{problem} (found {', '.join(map(repr, parts[:8]))}); choose one in the path, as in "
            f"'{stem}#{parts[0]}'."
        )

    @cached_property
    def encoding(self) -> str:
        found = likely_encodings(self.data, self.stated_encoding)
        if len(found) == 1:
            return found[0]
        # A user who cannot name an encoding can still tell which reading is right.
        word = re.search(rb"[\w]{0,8}[\x80-\xff][\w\x80-\xff]{0,11}", self.data)
        readings = [
            f"{name} ({word[0].decode(name, 'ignore')!r})" if word else name for name in found[:4]
        ]
        cause = f"is ambiguous: it could be {' or '.join(readings)}" if found else "is unknown"
        raise self.error(
            f"the encoding {cause}; name it with --encoding (encoding= in Python), or save the "
            "file as UTF-8."
        )

    def text(self) -> str:
        """The content with line feeds, and without the code fence of one pasted from a chat."""
        fix = "save the file as UTF-8, or name its encoding with --encoding."
        try:
            text = self.data.decode(self.encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line = self.data.count(b"\n", 0, error.start) + 1
            problem = f"the encoding is not {self.encoding} here; {fix}"
            raise self.error(problem, f"line {line}") from None
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise self.error(f"a NUL character is not text; remove it, or {fix}", f"line {line}")
        return fenced[1] if (fenced := _FENCED.match(text)) else text


def fetch(
    source: Location, sample: str = "", hub: Hub | None = None, *, encoding: str | None = None
) -> File:
    """Load and unpack `source`: a key of `hub`, a path, or None for the built-in file `sample`."""
    hub, part = hub or {}, None
    _check_arguments(source, encoding)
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
        name, (whole, _, after) = path.name, str(path).rpartition("#")
        if not os.path.exists(path) and os.path.isfile(whole):  # noqa: PTH110, PTH113
            path, part, name = Path(whole), after, f"{Path(whole).name}#{after}"
    try:
        # `read` reserves all that it is asked for. A pipe does not tell its size.
        size = min(path.stat().st_size, MAX_BYTES) if path.is_file() else MAX_BYTES
        with path.open("rb") as stream:
            data = stream.read(size + 1)
    except OSError as error:
        others = f", or one of: {', '.join(hub)}" if hub else ""
        raise InputError(
            f"Cannot read {str(path)!r}: {error.strerror}; give the path of a file{others}."
        ) from None
    file = File(name, path.suffix.lower(), data, hashlib.sha256(data).hexdigest(), part, encoding)
    file.check_size(size=len(data))
    try:
        file = _unpack(file, path)
    except InputError:
        raise
    except DAMAGED as error:
        raise file.error(f"it cannot be unpacked ({error}); download or save it again.") from None
    file.check_size(size=len(file.data))
    return file


def _check_arguments(source: object, encoding: str | None) -> None:
    if not isinstance(source, str | os.PathLike | None):
        raise InputError(f"Cannot read a {type(source).__name__}; give the path of a file.")
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}: use a name such as cp1252.") from None


def _unpack(file: File, path: Path) -> File:
    if file.suffix == ".zip":
        with zipfile.ZipFile(io.BytesIO(file.data)) as archive:
            members = [name for name in archive.namelist() if not _CLUTTER.search(name)]
            member = file.choose("file", members, members)
            file.check_size(size=archive.getinfo(member).file_size)
            data = archive.read(member)
        return replace(file, suffix=Path(member).suffix.lower(), data=data, part=None)
    # Browsers unpack a download and keep its name, so the first bytes decide.
    if file.suffix in (".gz", ".bz2", ".xz"):
        file = replace(file, suffix=Path(path.stem).suffix.lower())
    for start, unpack in _COMPRESSED.items():
        if file.data.startswith(start):
            return replace(file, data=unpack(io.BytesIO(file.data)).read(MAX_BYTES + 1))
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
