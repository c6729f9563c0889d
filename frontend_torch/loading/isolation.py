"""Keep the libraries from fetching anything but the files that were asked for."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any, NoReturn
from unittest.mock import patch

SWITCHES = {
    "USE_HUB_KERNELS": "NO",
    # A repository with no safetensors would otherwise be loaded from someone's pull request.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}
# RWKV and bitsandbytes ask for compiled code whatever the switch says, and can do without it.
FETCHERS = {"transformers.integrations.hub_kernels": "get_kernel_hub", "kernels": "get_kernel"}
BUILT_IN = {
    "_attn_implementation": ("eager", "sdpa"),
    "_experts_implementation": ("eager", "batched_mm", "grouped_mm"),
}

_one_at_a_time = threading.RLock()


@contextmanager
def no_fetched_code() -> Iterator[None]:
    """No compiled kernel comes from the hub in this context. Every setting is put back after it."""
    with _one_at_a_time, ExitStack() as stack:
        for name, value in SWITCHES.items():
            stack.callback(_restore, name, os.environ.get(name))
            os.environ[name] = value
        for module, function in FETCHERS.items():
            with suppress(ImportError, AttributeError):
                stack.enter_context(patch.object(import_module(module), function, _refuse))
        complaint = logging.getLogger("bitsandbytes.backends.cpu.ops")
        stack.enter_context(patch.object(complaint, "disabled", True))
        yield


def use_built_in_code(config: Any) -> None:
    """A config.json can name a repository of code for its attention or its experts."""
    for name, allowed in BUILT_IN.items():
        if getattr(config, name, None) not in (None, *allowed):
            setattr(config, name, None)
    for part in config.sub_configs:
        if (inner := getattr(config, part, None)) is not None:
            use_built_in_code(inner)


def _refuse(repository: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise FileNotFoundError(f"it needs code from {repository}, and remote code is never run")


def _restore(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
