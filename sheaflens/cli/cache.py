"""sheaflens cache"""

from typing import Annotated

from typer import Option

from sheaflens.cache import ActivationCache


def cache(
    clear: Annotated[bool, Option("--clear", help="Remove every cached activation.")] = False,
) -> None:
    """Show the activation cache, or clear it."""
    store = ActivationCache()
    if clear:
        store.clear()
    print(f"{store.folder}: {store.size() / 1e9:.2f} of {store.limit_gb:g} GB")
