"""Run the steps that are not finished yet, and gather all finished ones into one Result."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from frontend_torch import Model
from sheaflens.measures.assembly import assemble, used
from sheaflens.results.answer import Answer
from sheaflens.results.details.reproduce import StepDetails
from sheaflens.results.part import Part
from sheaflens.results.result import Result
from sheaflens.running.identity import model_identity
from sheaflens.storage.resumable import ResumableFolder, hashed
from sheaflens.studies.reproduce.plan import Reproduction, chosen_parts
from sheaflens.studies.reproduce.published import published_for
from sheaflens.studies.reproduce.schedule import LEADING, Step, schedule
from sheaflens.studies.reproduce.shared import Shared

PROTOCOLS = {"paper": "the paper's protocol", "default": "the default protocol"}


def reproduce(
    model: Model,
    out: str | os.PathLike[str],
    plan: Reproduction | None = None,
    *,
    only: Sequence[str] | None = None,
    published: str | None = None,
) -> Result:
    """Run or resume the paper's experiments, under its protocol and under the default one.

    Args:
        model: what `load_model` returns.
        out: a new folder, or an earlier run's. The report is written there.
        plan: the data and the sample sizes. By default, the paper's.
        only: the parts to run. Only their data is read. The result also has the parts that the
            folder already holds.
        published: the paper's model to cite, for a copy that goes by another name.

    Returns:
        A `Result` whose figures' and answers' names start with `paper.` or `default.`.

    Example:
        >>> result = reproduce(model, "runs/paper", Reproduction(quick=True), only=["influence"])
        >>> result.answers["paper.influence.h1"].outcome
    """
    plan, parts, folder = plan or Reproduction(), chosen_parts(only), ResumableFolder(Path(out))
    check_folder(folder, plan, parts)
    result = run_steps(model, folder, plan, parts, published)
    folder.publish(result)
    return result


def check_folder(folder: ResumableFolder, plan: Reproduction, parts: Sequence[str]) -> None:
    """All that can be refused before a model is loaded."""
    plan.check(parts)
    folder.check(plan.identity())
    for role in plan.roles(parts):
        folder.check(_identity(plan, role), f"run.{role}")


def run_steps(
    model: Model,
    folder: ResumableFolder,
    plan: Reproduction,
    asked: Sequence[str],
    published: str | None,
) -> Result:
    """The reproduction, with its steps stored but its outputs not yet written."""
    cited, parts, layer = (
        published_for(model.name, published),
        schedule(plan),
        model.layer(plan.layer),
    )
    for protocol in PROTOCOLS:
        Shared(model, plan, protocol).check(asked)
    folder.claim({**plan.identity(), "model": model_identity(model), "layer": layer})
    for role in plan.roles(asked):
        folder.claim(_identity(plan, role), f"run.{role}")
    for part in asked:  # so that a later run, of other parts, need not read this data again
        folder.record(f"inputs.{part}", _inputs(plan, part))
    _run(model, plan, folder, {step.name: step for part in asked for step in parts[part]})

    k, m = plan.settings().dimensions(plan.sizes.fit, model.width)
    settings: dict[str, Any] = {
        "layer": layer,
        "k": k,
        "m": m,
        "seed": plan.seed,
        "shuffle": plan.shuffle,
    }
    settings |= {"quick": plan.quick, "default_restriction": plan.settings().map}
    own = Part(settings=settings, details={"published": cited})
    return assemble("reproduce", model, own, _gathered(folder, plan, parts))


def _identity(plan: Reproduction, role: str) -> dict[str, str]:
    data = plan.corpora.read(role)
    return {
        f"data ({plan.corpora.label(role)})": hashed(list(data), getattr(data, "negatives", ()))
    }


def _inputs(plan: Reproduction, part: str) -> Part:
    corpora, roles = plan.corpora, plan.roles([part])
    settings = {"sizes": plan.sizes_used([part]), "corpora": {r: corpora.kind(r) for r in roles}}
    files = (used(corpora.label(role), corpora.read(role)) for role in roles)
    return Part.join(Part(settings=settings), *files)


def _run(
    model: Model, plan: Reproduction, folder: ResumableFolder, steps: Mapping[str, Step]
) -> None:
    total = len(PROTOCOLS) * len(steps)
    for turn, protocol in enumerate(PROTOCOLS):
        shared = Shared(model, plan, protocol)
        usual = Part(settings={"layer": shared.layer, "k": shared.k, "m": shared.m})
        for number, step in enumerate(steps.values(), turn * len(steps) + 1):
            if folder.finished(name := f"{protocol}.{step.name}"):
                continue
            print(f"Step {number} of {total}: {name}", file=sys.stderr, flush=True)
            needed = (folder.finished(f"{protocol}.{earlier}") for earlier in step.needs)
            folder.record(name, Part.join(usual, step.run(shared, *needed)))


def _gathered(
    folder: ResumableFolder, plan: Reproduction, parts: Mapping[str, Sequence[Step]]
) -> Part:
    """Every part that is finished, with the data that it read."""
    done, inputs, steps = [], [], dict[str, Part]()
    for part, own in parts.items():
        names = [f"{protocol}.{step.name}" for protocol in PROTOCOLS for step in own]
        found = {name: step for name in names if (step := folder.finished(name))}
        if len(found) == len(names) and (read := folder.finished(f"inputs.{part}")):
            done.append(part)
            inputs.append(read)
            steps |= {n: step for n, step in found.items() if step.figures}  # not generated text

    def merged(key: str) -> dict[str, Any]:
        return {name: value for read in inputs for name, value in read.settings[key].items()}

    corpora = merged("corpora")
    settings: dict[str, Any] = {
        "parts": done,
        "sizes": asdict(plan.sizes) | merged("sizes"),
        "corpora": corpora,
    }
    settings["built_in"] = "built-in" in corpora.values()
    kept = {n: StepDetails(_topic(s), {**s.settings}, {**s.details}) for n, s in steps.items()}
    whole = Part.join(*inputs, *(_renamed(name, step) for name, step in steps.items()))
    answers = dict(_leading(whole.answers))
    answers |= {name: answer for name, answer in whole.answers.items() if name not in answers}
    return replace(whole, answers=answers, settings=settings, details={"steps": kept})


def _topic(step: Part) -> str:
    return next(iter(step.figures)).partition(".")[0]


def _renamed(name: str, step: Part) -> Part:
    """A step's `influence.h1` becomes `paper.STEP.h1`."""

    def own(key: str) -> str:
        return name + key.removeprefix(_topic(step))

    under = PROTOCOLS[name.partition(".")[0]]
    answers = {
        own(key): replace(
            a, question=f"Under {under}: {a.question[0].lower()}{a.question[1:]}", minor=True
        )
        for key, a in step.answers.items()
    }
    figures = {own(key): figure for key, figure in step.figures.items()}
    return Part(figures, answers, notes=[f"{name}: {note}" for note in step.notes])


def _leading(answers: Mapping[str, Answer]) -> Iterator[tuple[str, Answer]]:
    names = (f"{protocol}.{name}" for name in LEADING for protocol in PROTOCOLS)
    return ((name, replace(answers[name], minor=False)) for name in names if name in answers)
