"""Keep the code that JAX compiles for the next process."""

import os
import platform
import warnings
from contextlib import suppress

from frontend_torch.home import cache_home
from sheaflens.running.eviction import keep_newest

COMPILED_BYTES = 300e6


def keep_compiled_code() -> None:
    """Have JAX, not yet imported, keep what it compiles. For a process that is ours alone."""
    with suppress(OSError):
        trim_compiled_code(COMPILED_BYTES)
    # A cluster shares one home among processors that cannot run one another's code.
    folder = cache_home() / "compiled" / (platform.node() or "host")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # JAX compiles afresh when it cannot read or write an entry, so that is no cause for alarm.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def trim_compiled_code(room: float) -> None:
    """Once a process. JAX's own limit reads every entry at each write, under a lock."""
    keep_newest(cache_home() / "compiled", "*/*-cache", room)
