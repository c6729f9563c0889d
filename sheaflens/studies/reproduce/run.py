"""Run the steps that are not finished yet, and gather all finished ones into one Result."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from frontend_torch import Model
from sheaflens.measures.findings import Findings
from sheaflens.results.figure import Figure
from sheaflens.results.plain import plain
from sheaflens.results.result import Result
from sheaflens.running.identity import model_identity
from sheaflens.storage.records import Outcome
from sheaflens.studies.reproduce.folder import Folder
from sheaflens.studies.reproduce.plan import Reproduction, chosen_parts
from sheaflens.studies.reproduce.published import published_for
from sheaflens.studies.reproduce.readings import Readings
from sheaflens.studies.reproduce.schedule import Step, schedule

PROTOCOLS = ("paper", "default")


def reproduce(
    model: Model,
    out: str | os.PathLike[str],
    plan: Reproduction | None = None,
    *,
    only: Sequence[str] | None = None,
    published: str | None = None,
) -> Result:
    """Run or resume the paper's experiments in the folder `out`, and write the report there.

    `only` names the parts to run; the result also has those that the folder already holds.
    `published` names the paper's model to cite, for a copy that goes by another name.
    """
    plan, asked = plan or Reproduction(), chosen_parts(only)
    cited = published_for(model.name, published)
    plan.check()
    folder, parts, layer = Folder(Path(out)), schedule(plan), model.layer(plan.layer)
    for protocol in PROTOCOLS:
        Readings(model, plan, protocol).check()
    folder.claim({**plan.identity(), "model": model_identity(model), "layer": layer})
    _run(model, plan, folder, {step.name: step for part in asked for step in parts[part]})

    k, m = plan.settings().dimensions(plan.sizes.fit, model.width)
    findings = Findings("reproduce", model, layer=layer, k=k, m=m, seed=plan.seed)
    findings.settings.update(shuffle=plan.shuffle, quick=plan.quick, built_in=plan.corpora.built_in)
    findings.settings["sizes"] = plan.sizes_used()
    for role, data in plan.corpora.by_role.items():
        findings.used(role, data)
    findings.details["published"] = cited
    _gather(findings, folder, parts)
    result = findings.result()
    folder.publish(result)
    return result


def _run(model: Model, plan: Reproduction, folder: Folder, steps: Mapping[str, Step]) -> None:
    total = len(PROTOCOLS) * len(steps)
    for turn, protocol in enumerate(PROTOCOLS):
        read = Readings(model, plan, protocol)
        for number, step in enumerate(steps.values(), turn * len(steps) + 1):
            if folder.finished(name := f"{protocol}.{step.name}"):
                continue
            print(f"Step {number} of {total}: {name}", file=sys.stderr, flush=True)
            findings = Findings(step.name, model, layer=read.layer, k=read.k, m=read.m)
            step.run(findings, read, *(folder.finished(f"{protocol}.{n}") for n in step.needs))
            figures = {key: vars(figure) for key, figure in findings.summary.items()}
            rest = {key: getattr(findings, key) for key in ("settings", "details", "notes")}
            folder.record(name, plain({"figures": figures, **rest}))


def _gather(findings: Findings, folder: Folder, parts: Mapping[str, Sequence[Step]]) -> None:
    """Add every part that is finished. A step's `influence.h1` becomes `paper.STEP.h1`."""
    findings.settings["parts"], findings.details["steps"] = [], {}
    for part, steps in parts.items():
        names = [f"{protocol}.{step.name}" for protocol in PROTOCOLS for step in steps]
        outcomes = {name: found for name in names if (found := folder.finished(name))}
        if len(outcomes) == len(names):
            findings.settings["parts"].append(part)
            for name, outcome in outcomes.items():
                if outcome["figures"]:  # generated text stays in the steps' folder
                    _add(findings, name, outcome)


def _add(findings: Findings, step: str, outcome: Outcome) -> None:
    for name, figure in outcome["figures"].items():
        topic, _, rest = name.partition(".")
        findings.summary[f"{step}.{rest}"] = Figure(**figure)
    kept = {"topic": topic, "settings": outcome["settings"], "details": outcome["details"]}
    findings.details["steps"][step] = kept
    findings.notes += [f"{step}: {note}" for note in outcome["notes"]]
