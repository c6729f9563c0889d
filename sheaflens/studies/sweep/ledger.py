"""A sweep's cells on disk: which are finished, and the record of each new one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from sheaflens.errors import InputError
from sheaflens.objects.decomposition import Decomposition
from sheaflens.results.details.sweep import Row
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.identity import same_model
from sheaflens.settings import Settings
from sheaflens.storage.fields import FORMAT_VERSION
from sheaflens.storage.items import load, save
from sheaflens.storage.resumable import ResumableFolder, hashed
from sheaflens.studies.sweep.batches import Outcome, Outcomes
from sheaflens.studies.sweep.cells import MOST_SAVED, Subject
from sheaflens.studies.sweep.inputs import Inputs
from sheaflens.studies.sweep.plan import Place, Plan, Step
from sheaflens.version import VERSION


@dataclass(frozen=True)
class Cell:
    """`row` says where it lies, or why it failed. `asked` is before any default was filled in."""

    row: Row
    asked: Settings
    name: str = ""
    part: Part | None = None

    @property
    def figures(self) -> Mapping[str, Figure]:
        return self.part.figures if self.part else {}

    def figure(self, name: str) -> Figure:
        return self.figures.get(name, Figure(None))


class Ledger:
    """A cell's name is a hash of all that decides it, so a changed config finds no stale one."""

    def __init__(self, path: Path, inputs: Inputs) -> None:
        self.folder, self._models = ResumableFolder(path, "cells"), ResumableFolder(path, "models")
        self.folder.check({})
        self.plans: dict[int, Plan] = {}
        self._shared = (FORMAT_VERSION, VERSION, inputs.identity())
        self._compares = len(inputs.config.model_entries) > 1
        self._cells: dict[int, dict[Place | int, Cell]] = {}
        self._fits: dict[str, Any] = {}

    def cells(self) -> list[Cell]:
        return [cell for number in sorted(self._cells) for cell in self._cells[number].values()]

    def open(self, subject: Subject, plan: Plan) -> list[Step]:
        """Find the subject's finished cells. Returns the steps that have any other."""
        self.folder.claim({})
        self.plans[subject.number] = plan
        identity = hashed(self._shared, self._model_name(plan.model), plan.data)
        cells = self._cells[subject.number] = {}
        for number, (asked, place) in enumerate(zip(subject.cells, plan.places, strict=True)):
            if isinstance(place, str):
                cells[number] = Cell(replace(_row(subject, asked, plan), error=place), asked)
                continue
            settings = replace(asked, layer=place.layer, **place.choice._asdict())
            name, row = hashed(identity, settings), _row(subject, settings, plan)
            if subject.saved:
                words = f"layer{row.layer}-{row.restriction}-k{row.k}-m{row.m}-seed{row.seed}"
                row = replace(row, decomposition=f"decompositions/{words}-{name[:8]}")
            cells[place] = Cell(row, asked, name, self._finished(name, row))
        # A batch with any cell to do is computed whole, so a resumed run rounds as an unbroken one.
        pending = {place for place, cell in cells.items() if cell.part is None}
        return [step for step in plan.steps if not pending.isdisjoint(step.places())]

    def record(self, subject: Subject, outcomes: Outcomes) -> None:
        """A failed cell is not stored, so that the next run tries it again."""
        cells = self._cells[subject.number]
        for place, outcome in outcomes.items():
            if (cell := cells.get(place)) is None or cell.part:
                continue
            if isinstance(outcome, str):
                cells[place] = replace(
                    cell, row=replace(cell.row, error=outcome, decomposition=None)
                )
            else:
                cells[place] = replace(cell, part=self._stored(cell, outcome))

    def arrays(self, cell: Cell) -> Mapping[str, Any]:
        if (found := self.folder.arrays(cell.name)) is None:
            raise InputError(f"A file has gone from {self.folder.path}: run the sweep again.")
        return found

    def decompositions(self) -> dict[str, Decomposition]:
        """The saved ones, by their place in the folder, if they are few enough to hold."""
        names = [name for cell in self.cells() if (name := cell.row.decomposition)]
        few = names if len(names) <= MOST_SAVED else []
        return {name: self._fits.get(name) or load(self.folder.path / name) for name in few}

    def _finished(self, name: str, row: Row) -> Part | None:
        if row.model and self._compares and self.folder.arrays(name) is None:
            return None
        if row.decomposition and not (self.folder.path / row.decomposition).is_dir():
            return None
        return self.folder.finished(name)

    def _stored(self, cell: Cell, outcome: Outcome) -> Part:
        row, fit = cell.row, outcome.fit
        if row.model and self._compares:
            # Half precision moves an overlap by 0.0001, and halves the folder.
            bases = {name: getattr(fit, name).astype("float16") for name in ("h0", "h1")}
            self.folder.record_arrays(cell.name, {**outcome.by_pair, **bases})
        if row.decomposition and not (self.folder.path / row.decomposition).is_dir():
            save(fit, self.folder.path / row.decomposition)
            if len(self._fits) < MOST_SAVED:
                self._fits[row.decomposition] = fit
        part, where = outcome.part, {n: getattr(row, n) for n in Row.__slots__}
        kept = Part(
            part.figures,
            part.answers,
            notes=part.notes,
            settings={n: v for n, v in where.items() if v is not None},
        )
        return self.folder.record(cell.name, kept)

    def _model_name(self, identity: dict[str, Any]) -> str:
        """Its logits round differently on each machine, so it keeps the name that it first had."""
        for number in count(1) if identity else ():
            known = self._models.finished(str(number))
            known = known or self._models.record(str(number), Part(details=identity))
            if same_model(known.details, identity):
                return hashed(known.details)
        return ""


def _row(subject: Subject, cell: Settings, plan: Plan) -> Row:
    layer, series = cell.layer, subject.series
    return replace(
        subject.label,
        layer=layer,
        restriction=cell.map,
        k=cell.k,
        m=cell.m,
        seed=cell.seed,
        depth=layer / plan.n_layers if plan.n_layers and layer is not None else None,
        tensor=(series.layers[layer].tensor or None) if series and layer is not None else None,
    )
