"""Arrays and their manifest as a folder: sheaflens.json beside an orbax checkpoint."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import core_jax
from frontend_torch.sites import Site
from sheaflens.errors import InputError
from sheaflens.objects.decomposition import Decomposition, located
from sheaflens.objects.origin import Origin
from sheaflens.objects.subspace import Subspace
from sheaflens.objects.vectors import Vector
from sheaflens.outputs import check_version, staged
from sheaflens.storage import fields
from sheaflens.storage.exchange import vector_from, vector_manifest
from sheaflens.storage.fields import FORMAT_VERSION, known, stored

MANIFEST = "sheaflens.json"

Manifest = dict[str, Any]
Arrays = dict[str, Any]


def write_checkpoint(item: Any, path: Path) -> None:
    import orbax.checkpoint as ocp

    manifest, arrays = describe(item)
    with staged(path, folder_ok=True) as draft, ocp.StandardCheckpointer() as checkpointer:
        draft.mkdir()
        checkpointer.save(draft / "arrays", arrays)
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def read_checkpoint(path: Path, layer: int | None) -> Any:
    """`layer` places a bare fit, which does not know its own."""
    import orbax.checkpoint as ocp

    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        check_version(path, manifest["format_version"], FORMAT_VERSION)
        with ocp.PyTreeCheckpointer() as checkpointer:
            item = rebuild(path, manifest, checkpointer.restore(path.absolute() / "arrays"))
    except InputError:
        raise
    except Exception as error:  # orbax reports a damaged array as a bare Exception
        raise InputError(f"{path} is damaged or incomplete: copy or save it again.") from error
    if type(item) is not core_jax.SheafFit or layer is None:
        return item
    if item.h0.ndim > 2:
        raise InputError(f"{path} holds a batch of fits, so it has no one layer: save each alone.")
    return located(item, Origin(int(layer), len(item.h0)))


def describe(item: Any) -> tuple[Manifest, Arrays]:
    """The manifest, and the arrays on the host so that they open on any device."""
    if isinstance(item, Subspace):
        manifest = {"kind": "subspace", "name": item.name, "site": str(item.site)}
        arrays = {"basis": item.basis} | ({} if item.center is None else {"center": item.center})
    elif isinstance(item, core_jax.SheafFit):
        manifest = {"kind": "decomposition", "restriction": item.restriction}
        arrays = {name: getattr(item, name) for name in fields.DECOMPOSITION_ARRAYS}
        kept = {name: getattr(item, name, None) for name in fields.REFIT_ARRAYS}
        arrays |= {name: array for name, array in kept.items() if array is not None}
    elif isinstance(item, Vector):
        return vector_manifest(item)
    else:
        raise InputError(
            f"Cannot save a {type(item).__name__}: give a result, a decomposition, a subspace or "
            "a steering vector."
        )
    origin = {"origin": stored(item.origin, fields.ORIGIN)} if getattr(item, "origin", None) else {}
    on_host = {name: np.asarray(array) for name, array in jax.device_get(arrays).items()}
    return {"format_version": FORMAT_VERSION, **manifest, **origin}, on_host


def rebuild(path: Path, manifest: Manifest, arrays: Arrays) -> Any:
    """Version 2 only adds fields, which take their defaults in a file of version 1."""
    check_version(path, manifest["format_version"], FORMAT_VERSION)
    arrays = {name: jnp.asarray(array) for name, array in arrays.items()}
    if manifest["kind"] in ("vector", "vectors"):
        return vector_from(manifest, arrays)
    if manifest["kind"] == "subspace":
        found = _origin(manifest["origin"]) if "origin" in manifest else None
        site, center = Site.parse(manifest["site"]), arrays.get("center")
        return Subspace(arrays["basis"], site, manifest["name"], center=center, origin=found)
    fit = known(arrays, fields.DECOMPOSITION_ARRAYS) | {"restriction": manifest["restriction"]}
    if "origin" not in manifest:
        return core_jax.SheafFit(**fit)
    return Decomposition(
        **fit, **known(arrays, fields.REFIT_ARRAYS), origin=_origin(manifest["origin"])
    )


def _origin(kept: Manifest) -> Origin:
    return Origin.from_json(known(kept, fields.ORIGIN))
