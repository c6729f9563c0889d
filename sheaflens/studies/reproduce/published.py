"""The paper's own figures. They are cited, and never enter a Result's summary."""

from pathlib import Path
from typing import Any

from sheaflens.data.documents import read_toml
from sheaflens.data.files import fetch
from sheaflens.errors import check_choice


def published_for(model_name: str, choice: str | None = None) -> dict[str, Any]:
    """What the paper gives for a model. `model` is None for one that it did not study."""
    paper = read_toml(fetch(Path(__file__).with_name("published.toml")), float)
    models = paper.pop("models")
    if choice is None:
        name = model_name.lower()
        choice = next((key for key in models if name in map(str.lower, models[key]["hub"])), None)
    if choice is None:
        return {**paper, "model": None, "figures": {}}
    check_choice("published model", choice, models)
    own = models[choice]
    sizes = paper["sizes"] | own.get("sizes", {})
    return {**paper, "model": own["name"], "sizes": sizes, "figures": own["figures"]}
