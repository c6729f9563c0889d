"""What stands beside the test: the whole site, the ablation, the dose curve and side effects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

import bridge
import frontend_torch as ft
from core_jax import bootstrap_mean
from core_jax.subspaces import interchange
from core_jax.subspaces.probes import decoded
from frontend_torch.lens.weights import affine
from frontend_torch.passes.anatomy import parts
from frontend_torch.passes.hooks import inference
from sheaflens.measures.audit.verdict import NOTHING
from sheaflens.measures.performance import mean_over, share_over
from sheaflens.results.details.audit import Doses
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.tasks.placing import Placed, behaviour

DOSES = (-2.0, -1.0, -0.5, 0.5, 1.0, 2.0)

Basis = Float[Array, "d m"]


@dataclass(frozen=True)
class Evidence:
    figures: Mapping[str, Figure]
    doses: Doses | None = None

    def part(self) -> Part:
        figures = {f"audit.{name}": figure for name, figure in self.figures.items()}
        return Part(figures, details={"audit_doses": self.doses} if self.doses else {})


def evidence_jobs(placed: Placed, basis: Basis, *, whole_only: bool) -> dict[str, ft.Job]:
    """The edits that `evidence` needs, so that they can share the test's clean pass."""
    jobs = {"whole_site": placed.whole()}
    if whole_only:
        return jobs
    steps = interchange.dose_steps(placed.vectors, _sides(placed, basis)[0], basis)
    jobs["addition"] = placed.add(np.multiply.outer(np.array(DOSES, np.float32), np.asarray(steps)))
    jobs["lost"] = placed.swap(basis[None], to_mean=True)
    model = placed.bound.model
    if placed.site.kind == "neurons" and (down := parts(model, placed.site.block).down):
        with inference(model):
            weights = bridge.to_jax(affine(model, down, len(basis))[0])
        jobs["outside_null_space"] = placed.swap(interchange.seen_by(weights, basis)[None])
    return jobs


def evidence(
    placed: Placed,
    basis: Basis,
    lowered: Mapping[str, Float[np.ndarray, "prompts edits"]],
    key: PRNGKeyArray,
) -> Evidence:
    """From how far each of `evidence_jobs` lowered each prompt's metric."""
    bound, task = placed.bound, placed.bound.task
    figures = {
        name: share_over(
            task, found[:, 0], bound.clean if name == "lost" else behaviour(bound), key
        )
        for name, found in lowered.items()
        if name != "addition"
    }
    if "addition" not in lowered:
        return Evidence(figures)
    names, labels = np.unique(task.classes, return_inverse=True)
    if len(names) > 1:
        seen = interchange.coordinates(placed.vectors, basis)
        hits = np.asarray(decoded(seen, jnp.asarray(labels), jnp.asarray(placed.half), len(names)))
        figures["decoded"] = mean_over(task, hits, key, null=np.bincount(labels).max() / len(task))
    changes = -lowered["addition"]
    slopes = np.asarray(interchange.slopes(jnp.asarray(DOSES), jnp.asarray(changes)))
    figures["addition.slope"] = mean_over(task, slopes, key, null=0)
    # With no classes and no twins, neither sign of the direction is the right one.
    expected = np.sign(
        slopes.mean() if len(names) != 2 and not task.has_twins else behaviour(bound).mean()
    )
    backward = expected * slopes < -NOTHING * abs(behaviour(bound).mean())
    figures["addition.wrong_way"] = mean_over(task, backward, key)
    curve = tuple(mean_over(task, column, key, null=0) for column in changes.T)
    return Evidence(figures, Doses(DOSES, curve, _sides(placed, basis)[1]))


def _sides(placed: Placed, basis: Basis) -> tuple[Float[Array, "prompts d"], str]:
    """Which way a positive dose points for each prompt. One way for all would cancel out."""
    names, labels = np.unique(placed.bound.task.classes, return_inverse=True)
    if len(names) == 2:
        toward = interchange.toward_own_class(placed.vectors, jnp.asarray(labels == 1))
        return toward, "toward the prompt's own class"
    if placed.bound.task.has_twins:
        return placed.vectors - placed.sources, "away from the prompt's twin"
    return jnp.broadcast_to(basis[:, 0], placed.vectors.shape), "with its own sign"


def side_effects(
    model: ft.Model, site: ft.Site, basis: Basis, tokens: Sequence[ft.Tokens], key: PRNGKeyArray
) -> Evidence:
    """The KL that ablating the direction at every token causes on texts unrelated to the task."""
    stream = ft.capture_streams(model, tokens, [site])[site]
    center, bases = stream.kept_states().mean(0), bridge.to_torch(basis)[None]
    edits = ft.Edits.ablations(bases.to(center), bases.to(center), center)
    found = bridge.to_jax(ft.edit_effects(model, stream, edits, effect="within_kl"))[:, 0]
    return Evidence({"side_effects": Figure.of(bootstrap_mean(found, key=key))})
