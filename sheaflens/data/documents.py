"""Read a TOML file that someone typed, and check its keys and types."""

import difflib
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from sheaflens.data.cells import key, quote, tidy
from sheaflens.data.files import File
from sheaflens.errors import InputError

MAX_BYTES = 5_000_000  # tomllib takes up to a second a megabyte


def read_toml(file: File, decimals: Callable[[str], Any] = str) -> dict[str, Any]:
    """The file as a dict. Decimals stay as typed by default, or the head 9.10 would be 9.1."""
    if len(file.data) > MAX_BYTES:
        raise file.error(f"a TOML file has a limit of {MAX_BYTES // 10**6} MB; shorten it.")
    text = file.text()
    try:
        return tomllib.loads(text, parse_float=decimals)
    except RecursionError:
        raise file.error("the TOML is nested too deeply; flatten it.") from None
    except ValueError as error:
        # Quoting the line shows what an editor hides, such as a no-break space.
        place = re.search(r"at line (\d+), column (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1][max(0, int(place[2]) - 20) :] if place else ""
        raise file.error(
            f"this is not valid TOML: {error}{f' in {quote(line)}' if line else ''}; use plain "
            "spaces, straight quotes around each text, and / in paths."
        ) from None


def with_keys(table: Any, known: Collection[str], what: str) -> dict[str, Any]:
    """The table under the `known` spelling of its keys. They match as columns do, plural or not."""
    if not isinstance(table, Mapping):
        raise InputError(f"{what} must be a table with the keys {', '.join(known)}.")
    spellings = {key(name).removesuffix("s"): name for name in known}
    found = {}
    for written, value in table.items():
        if (name := spellings.get(key(written).removesuffix("s"))) is None:
            close = difflib.get_close_matches(written[:40].lower(), known, cutoff=0.7) or known
            raise InputError(
                f"{what} has the unknown key {quote(written)}: use {', '.join(close)}."
            )
        if name in found:
            raise InputError(f"{what} sets {name} twice: keep one.")
        found[name] = value
    return found


def texts(value: Any, what: str) -> list[str]:
    """A list of texts or whole numbers, or a single one, as trimmed texts."""
    items = value if isinstance(value, list | tuple) else [value]
    if any(type(item) not in (str, int) for item in items):
        raise InputError(f"{what} must be a list of texts, not {quote(str(value))}.")
    return [tidy(str(item)) for item in items]
