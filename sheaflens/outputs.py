"""Write outputs whole or not at all, and never over earlier ones."""

import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sheaflens.errors import InputError

FILE_SUFFIXES = (".csv", ".html", ".json", ".npy", ".npz", ".pdf", ".png", ".pt", ".pth", ".svg")
LITTER = ("thumbs.db", "desktop.ini")  # what Windows leaves; other systems hide theirs with a dot


def contents(folder: Path) -> list[Path]:
    """What a folder holds, without hidden files such as .DS_Store, which no output replaces."""
    return [path for path in folder.glob("[!.]*") if path.name.lower() not in LITTER]


def check_free(path: Path, *, folder_ok: bool = False) -> None:
    """Refuse a path that is taken or cannot be written. `folder_ok` accepts an empty folder."""
    if os.path.lexists(path) and not (folder_ok and path.is_dir() and not contents(path)):
        state = "holds files" if path.is_dir() and folder_ok else "exists"
        raise InputError(f"{path} already {state}, and nothing is overwritten: choose a new path.")
    if folder_ok and path.suffix.lower() in FILE_SUFFIXES:
        raise InputError(f"{path} would be a folder, not a {path.suffix} file: drop the suffix.")
    nearest = next(p for p in (path, *path.absolute().parents) if p.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write to {path}, since {nearest} is not a writable folder.")


@contextmanager
def staged(path: Path, *, folder_ok: bool = False) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder to, and move it to `path` on success."""
    check_free(path, folder_ok=folder_ok)
    path = path.absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    # An existing folder may be a mount or the working directory, so it is filled, not replaced.
    existing = path.is_dir()
    with tempfile.TemporaryDirectory(dir=path if existing else path.parent, prefix=".") as scratch:
        draft = Path(scratch) / "draft"
        yield draft
        moves = [(p, path / p.name) for p in draft.iterdir()] if existing else [(draft, path)]
        for _, destination in moves:
            check_free(destination)
        for source, destination in moves:
            source.rename(destination)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file in one step, so that a crash or a full disk leaves no part of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        write_atomically(folder / name, data)


def check_version(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{path} has format version {found}, but this release reads up to {newest}: "
            "upgrade sheaflens."
        )
