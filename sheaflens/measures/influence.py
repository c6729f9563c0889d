"""Ablate targets and their controls in one replay, and compare the effects on the output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

import bridge
import core_jax
import frontend_torch as ft
from core_jax.subspaces.controls import FAMILIES, TokenSpectrum
from sheaflens.errors import InputError
from sheaflens.measures.findings import Findings
from sheaflens.objects.decomposition import Decomposition
from sheaflens.protocols import get_protocol

MOST_CONTROLS = 10_000


@dataclass(frozen=True)
class Target:
    basis: Float[Array, "d m"]
    controls: Mapping[str, core_jax.Controls]


def check_counts(n_texts: int, n_controls: int) -> None:
    if n_texts < 2:
        raise InputError(f"An interval needs at least 2 texts, not {n_texts}.")
    if not 2 <= n_controls <= MOST_CONTROLS:
        raise InputError(f"Give from 2 to {MOST_CONTROLS:,} controls, not {n_controls}.")


def read_streams(
    model: ft.Model, texts: Sequence[str], layers: Sequence[int], protocol: str
) -> dict[int, ft.Stream]:
    rules = get_protocol(protocol)
    tokens = ft.tokenize(model, texts, add_bos=rules.add_bos)
    return ft.capture_streams(model, tokens, layers, skip_sinks=rules.skip_sinks)


def spectrum_of(stream: ft.Stream, center: Float[Array, " d"]) -> TokenSpectrum:
    return core_jax.token_spectrum(bridge.to_jax(stream.kept_states()), center)


def subspace_targets(
    dec: Decomposition,
    stream: ft.Stream,
    key: PRNGKeyArray,
    n_controls: int,
    names: Sequence[str] = ("h0", "h1"),
    families: Sequence[str] = FAMILIES,
) -> dict[str, Target]:
    """H⁰ and H¹ with their controls. A family's draws do not depend on which others are asked."""
    spectrum = spectrum_of(stream, dec.center)
    keys = dict(zip(FAMILIES, jax.random.split(key, len(FAMILIES)), strict=True))

    def target(basis: Float[Array, "d m"]) -> Target:
        draw = core_jax.draw_controls
        drawn = {f: draw(f, basis, spectrum, key=keys[f], count=n_controls) for f in families}
        return Target(basis, drawn)

    return {name: target(getattr(dec, name)) for name in names}


def measure_influence(
    findings: Findings,
    stream: ft.Stream,
    targets: Mapping[str, Target],
    center: Float[Array, " d"],
    *,
    effect: ft.Effect,
    key: PRNGKeyArray,
    prefix: str = "influence",
) -> None:
    edits: dict[tuple[str, str], tuple[Array, Array]] = {}
    for name, target in targets.items():
        edits[name, "target"] = (target.basis[None], target.basis[None])
        for family, controls in target.controls.items():
            if family != "variance_matched" or controls.matched:
                edits[_owner(name, family), family] = (controls.read, controls.write)
    parts = [ft.Edits.ablations(*map(bridge.to_torch, (*edit, center))) for edit in edits.values()]
    moved = ft.edit_effects(findings.model, stream, ft.Edits.join(parts), effect=effect)
    columns = moved.split([len(part) for part in parts], dim=1)
    effects = dict(zip(edits, map(bridge.to_jax, columns), strict=True))

    for name, target in targets.items():
        own = effects[name, "target"][:, 0]
        findings.add(f"{prefix}.{name}.effect", core_jax.bootstrap_mean(own, key=key))
        for family, controls in target.controls.items():
            others = effects.get((_owner(name, family), family))
            _compare(findings, f"{prefix}.{name}.{family}", own, others, controls, key)
    findings.details.setdefault("influence", []).append(
        {
            "prefix": prefix,
            "layer": stream.site.block,
            "controls": {name: list(target.controls) for name, target in targets.items()},
        }
    )


def _owner(target: str, family: str) -> str:
    """Uniform subspaces are the same for every target, so they are replayed once."""
    return "all" if family == "random" else target


def _compare(
    findings: Findings,
    name: str,
    own: Float[Array, " texts"],
    others: Float[Array, "texts controls"] | None,
    controls: core_jax.Controls,
    key: PRNGKeyArray,
) -> None:
    if others is None:
        findings.add(name, None, null=1)
        findings.notes.append(
            f"{name} has no ratio: no control held the target's energy within 1%."
        )
    else:
        findings.add(name, core_jax.bootstrap_crossed(own, others, key=key), null=1)
        findings.add(f"{name}.cohens_d", core_jax.cohens_d(own, others), null=0)
        # Cells of one text are not independent, and their mean is less skewed than one effect.
        # So the rank statistics see one control for each text, taken in turn.
        texts, count = np.arange(len(own)), others.shape[1]
        in_turn = jax.device_get(others)[texts, texts % count]
        findings.add(f"{name}.cles", core_jax.auc(own, in_turn), null=0.5)
        findings.add(f"{name}.mann_whitney_p", core_jax.mann_whitney(own, in_turn))
    findings.add(f"{name}.energy_ratio", np.mean(jax.device_get(controls.energy_ratio)))
    findings.add(f"{name}.overlap", np.mean(jax.device_get(controls.overlap)))
