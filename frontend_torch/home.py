"""Where things that can be made again are kept."""

import os
from pathlib import Path


def cache_home() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SHEAFLENS_CACHE") or home / "sheaflens")
