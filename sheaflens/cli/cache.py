"""sheaflens cache"""

from typing import Annotated

from typer import Option

from sheaflens.running.cache import ActivationCache
from sheaflens.running.compiled import trim_compiled_code


def cache(
    clear: Annotated[
        bool, Option("--clear", help="Remove cached activations and compiled code.")
    ] = False,
) -> None:
    """Show the activation cache, or clear it."""
    store = ActivationCache()
    if clear:
        store.clear()
        trim_compiled_code(0)
    print(f"{store.folder}: {store.size() / 1e9:.2f} of {store.limit_gb:g} GB")
