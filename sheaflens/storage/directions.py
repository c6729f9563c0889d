"""Read other tools' directions, with each tool's own way of naming a layer."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from frontend_torch.sites import Site
from sheaflens.errors import InputError
from sheaflens.objects.directions import Directions
from sheaflens.storage.arrays import read_array
from sheaflens.storage.items import load

DICTIONARIES = ("sae_weights.safetensors", "sae.safetensors", "params.npz")
# What follows the block's number, in TransformerLens's hooks and Hugging Face's modules.
PARTS = {
    "hook_resid_pre": Site.residual,
    **dict.fromkeys(("", "hook_resid_post"), lambda block: Site.residual(block + 1)),
    **dict.fromkeys(("hook_mlp_out", "mlp"), Site.mlp),
    **dict.fromkeys(("hook_attn_out", "attn", "attention", "self_attn"), Site.attention),
    "attn.hook_z": Site.heads,
    "mlp.hook_post": Site.neurons,
}
GEMMA_SCOPE = {"res": "", "mlp": "mlp", "transcoders": "mlp", "att": "attn.hook_z"}

_MODULE = re.compile(r"(?:\w+\.)*?(?:blocks|layers|h)\.([0-9]{1,5})(?:\.(.+))?")


def read_directions(
    path: str | os.PathLike[str], *, rows: str | None = None, features: Sequence[int] | None = None
) -> Directions:
    """Read directions that another tool wrote, for `audit`.

    Args:
        path: a .npy, .npz, .safetensors, .pt or .gguf file; the folder of a sparse autoencoder
            from SAELens, sparsify or Gemma Scope; or what `save` wrote. "FILE#NAME" picks one
            array of several.
        rows: what an array's rows are, where its shape leaves that open: "features", "subspace",
            "layers" (row i is layer i) or "blocks" (row i is the output of block i).
        features: the numbers of the features to keep. By default all are kept.

    Returns:
        The directions, with their sites where the file gives them.

    Example:
        >>> audit(model, read_directions("sae/blocks.8.hook_resid_pre", features=[17]), task)
    """
    file, name = Path(os.path.expanduser(path)), None  # noqa: PTH111
    if not file.exists() and "#" in file.name:
        stem, _, name = file.name.rpartition("#")
        file = file.with_name(stem or file.name)
    if not file.exists():
        raise InputError(
            f"{path} does not exist: give a file of directions, or mean_difference, probe or das."
        )
    label = Path(path).absolute().name
    if _is_ours(file):
        return Directions.of(load(file), label)
    if file.is_dir() or file.name == "cfg.json":
        file = _dictionary_in(file if file.is_dir() else file.parent)
    name, array = read_array(file, name)
    site = _site(file) if name == "W_dec" else None
    rows = rows or ("features" if name == "W_dec" else None)
    persona = file.suffix.lower() == ".pt" and not name
    return Directions(label, {site: np.asarray(array)}, rows, features, persona)


def _is_ours(file: Path) -> bool:
    """Whether `load` reads it: a saved folder, or control vectors."""
    if file.suffix.lower() == ".safetensors" and file.is_file():
        with file.open("rb") as stream:
            return b'"direction.' in stream.read(65_536)
    return file.suffix.lower() == ".gguf" or (file / "sheaflens.json").is_file()


def _dictionary_in(folder: Path) -> Path:
    for pattern in ("", "*/"):
        found = sorted(file for name in DICTIONARIES for file in folder.glob(pattern + name))
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{folder} holds {len(found)} autoencoders: give one, such as {found[0]}."
            )
    raise InputError(
        f"{folder} holds none of {', '.join(DICTIONARIES)}: give the direction's file."
    )


def _site(file: Path) -> Site | None:
    """Where an autoencoder's decoder writes, if its files say so."""
    config = {}
    if (settings := file.with_name("cfg.json")).is_file():
        try:
            config = json.loads(settings.read_bytes())
            config = {**config, **(config.get("metadata") or {})}
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{settings} is not a JSON object: download it again.") from None
    hooks = (config.get(key) for key in ("hook_name_out", "hook_name", "hook_point"))
    if hook := next(filter(None, hooks), None):
        site = _module(str(hook), settings)
        head = config.get("hook_head_index")
        return Site.head(site.block, head) if site.kind == "heads" and head is not None else site
    whole = file.absolute()
    if _MODULE.fullmatch(whole.parent.name):
        return _module(whole.parent.name, file)
    layers = [
        found[1] for part in whole.parts if (found := re.fullmatch(r"layer_([0-9]{1,5})", part))
    ]
    kinds = re.findall(rf"gemma-scope[\w.-]*-({'|'.join(GEMMA_SCOPE)})\b", whole.as_posix())
    return PARTS[GEMMA_SCOPE[kinds[-1]] if kinds else ""](int(layers[-1])) if layers else None


def _module(name: str, file: Path) -> Site:
    if not (found := _MODULE.fullmatch(name)) or (found[2] or "") not in PARTS:
        raise InputError(
            f"{file} is for {name!r}, which is no site here: use an autoencoder of the stream "
            "between blocks, of an MLP or of attention."
        )
    return PARTS[found[2] or ""](int(found[1]))
