"""Check what an audit is given, and divide its prompts among fitting, choosing and testing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from frontend_torch import Model, Site, as_site
from frontend_torch.texts.spans import continuation
from sheaflens.circuits import generate_task
from sheaflens.circuits.documents import Named, built_in
from sheaflens.circuits.task import Task, agreement, read_task
from sheaflens.circuits.task.whole import FEWEST_ROWS
from sheaflens.errors import InputError

Layers = Sequence[int] | Literal["all"] | None

TEST_PROMPTS = 200
FIT_PROMPTS = 400
CHOOSE_PROMPTS = 32
FEWEST_TESTED = FEWEST_ROWS // 2


class Parts(NamedTuple):
    fit: Task | None
    choose: Task | None
    test: Task


def as_task(model: Model, task: Task | Named | None, n_prompts: int | None, seed: int) -> Task:
    """A built-in task, a file or a Task, with the classes that its answers imply."""
    if n_prompts is not None:
        check_count("n_prompts (--prompts)", n_prompts, FEWEST_TESTED, 10**6)
    size = max(agreement.DEFAULT_PROMPTS, 2 * (n_prompts or 0))
    if agreement.is_named(task):
        task = agreement.agreement(size, seed)
    elif name := built_in(task):
        task = generate_task(name, partial(continuation, model), min(size, 1000), seed)
    found = task if isinstance(task, Task) else read_task(task)  # type: ignore[arg-type]
    found.check_size()
    return found.shuffled(seed).labelled()


def as_sites(model: Model, site: Site | int | str | None, layers: Layers = None) -> list[Site]:
    """The sites asked for, if any. With `layers`, `site` gives only their kind."""
    if isinstance(site, str):
        site = Site.parse(site)
    if layers is None:
        return [] if site is None else [as_site(model, site)]
    if site is not None and not isinstance(site, Site):
        raise InputError("Give one layer (--layer) or several (--layers), not both.")
    kind = site or Site.residual(0)
    if isinstance(layers, str) and layers == "all":
        layers = range(model.n_layers + (kind.kind == "residual"))
    if isinstance(layers, str) or not hasattr(layers, "__len__") or not len(layers):
        raise InputError(f'layers must be "all" or a list of numbers, not {layers!r}.')
    return [as_site(model, replace(kind, block=layer)) for layer in sorted(set(layers))]


def check_count(name: str, value: int, least: int, most: int) -> None:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise InputError(f"Set {name} from {least} to {most:,}, not {value!r}.")


def divided(task: Task, *, fit: bool, choose: int, n_prompts: int | None, seed: int) -> Parts:
    """The test gets half of the prompts, or all if nothing else needs any.

    `choose` is how many prompts should make a choice, and `n_prompts` limits the test's.
    """
    wanted, n = n_prompts or TEST_PROMPTS, len(task)
    if not (fit or choose):
        return Parts(None, None, task.sample(wanted, seed))
    tested = min(n_prompts or n / 2, 0.8 * n) if wanted > n / 2 else n / 2
    chosen = min(choose, (n - tested) / 3) if fit else n - tested
    sizes = {"fit": n - tested - chosen, "choose": chosen, "test": tested}
    sizes = {name: size for name, size in sizes.items() if size > 0}
    most = {"fit": max(FIT_PROMPTS, wanted), "choose": choose, "test": wanted}
    parts = dict(zip(sizes, task.divide(list(sizes.values()), seed), strict=True))
    drawn = {name: replace(p.sample(most[name], seed), notes=p.notes) for name, p in parts.items()}
    if (used := sum(map(len, drawn.values()))) < sum(map(len, parts.values())):
        note = (
            f"Used {used:,} of the {n:,} prompts of {task.name}, drawn by class; n_prompts "
            "(--prompts) sets how many are tested."
        )
        drawn["test"] = drawn["test"].take(range(len(drawn["test"])), note)
    return Parts(drawn.get("fit"), drawn.get("choose"), drawn["test"])
