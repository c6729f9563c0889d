"""Where a model's files are, and why they cannot be read."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from frontend_torch.loading.isolation import no_fetched_code, use_built_in_code

ADAPTER = "adapter_config.json"


class Refusal(ValueError):
    """Its message already names the cause and the fix."""


@dataclass(frozen=True)
class Files:
    """A folder, or one commit of a repository on the hub."""

    name: str
    revision: str | None = None

    def path(self, file: str) -> Path | None:
        """The file, fetched if need be, or None if there is none."""
        from transformers.utils import cached_file

        found = cached_file(
            self.name, file, revision=self.revision, _raise_exceptions_for_missing_entries=False
        )
        return Path(found) if found else None

    @property
    def options(self) -> dict[str, Any]:
        return {"revision": self.revision, "trust_remote_code": False}

    def config(self) -> Any:
        from transformers import AutoConfig

        config = AutoConfig.from_pretrained(self.name, **self.options)
        use_built_in_code(config)
        return config


def locate(name: str | os.PathLike[str], revision: str | None) -> tuple[Files, Files | None]:
    """The files of the model and, if `name` is an adapter of it, those of the adapter."""
    files = _pinned(os.fspath(name), revision)
    if (described := files.path(ADAPTER)) is None:
        return files, None
    if any(map(files.path, ("model.safetensors.index.json", "model.safetensors"))):
        raise Refusal(
            f"{name} holds both a whole model and an adapter, which may or may not be merged "
            "into it: put them in separate folders."
        )
    adapter = json.loads(described.read_text(encoding="utf-8"))
    if not (base := adapter.get("base_model_name_or_path")):
        raise Refusal(
            f"The adapter {name} names no model: set base_model_name_or_path in {ADAPTER}."
        )
    with explained(base, f", the base of the adapter {files.name!r}"):
        return _pinned(base, adapter.get("revision")), files


def _pinned(name: str, revision: str | None) -> Files:
    """Every file then comes from one commit. The cache keeps each in a folder of that name."""
    if Path(name).is_dir():
        if revision is not None:
            raise Refusal(f"{name} is a folder, which has no revisions: leave the revision out.")
        return Files(name)
    if Path(name).is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise FileNotFoundError("there is no such folder")
    files = Files(name, revision)
    first = files.path("config.json") or files.path(ADAPTER)
    return Files(name, first.parent.name) if first else files


@contextmanager
def explained(name: str | os.PathLike[str], role: str = "") -> Iterator[None]:
    """Read files with no code fetched. The libraries raise errors of every class on bad ones."""
    try:
        with no_fetched_code():
            yield
    except (Refusal, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise Refusal(f"Cannot load the model {str(name)!r}{role}: {_reason(error)}") from error


def _reason(error: BaseException) -> str:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
    from safetensors import SafetensorError

    chain: list[BaseException] = [error]
    while (earlier := chain[-1].__cause__) is not None:
        chain.append(earlier)
    login = "log in with `hf auth login` or set HF_TOKEN"
    known = {
        GatedRepoError: f"it is gated. Accept its terms on its page on the hub, then {login}.",
        RepositoryNotFoundError: "there is no such folder, and the hub shows no such model. "
        f"Check the name or, if it is private, {login}.",
        SafetensorError: "a file of its weights is truncated or damaged. Fetch or save it again.",
    }
    for kind, reason in known.items():
        if any(isinstance(link, kind) for link in chain):
            return reason
    cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    if "ignore_mismatched_sizes" in cause:
        return "its weights do not have the shapes in its config. Give it its own config.json."
    cause = cause.partition(" and thus cannot be loaded")[0]
    return (
        f"{cause}. Give the hub name or folder of a causal language model that has safetensors "
        "weights and a tokenizer, and needs no remote code."
    )
