"""Finish one source's cells: find those that are stored, batch the rest, record each."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import product

import jax

from core_jax.sheaf.fit import Choice
from frontend_torch import Model
from frontend_torch.progress import progress
from sheaflens.data import Facts
from sheaflens.measures.facts import FactRows
from sheaflens.objects.decomposition import located
from sheaflens.objects.origin import Origin
from sheaflens.results.figure import Figure
from sheaflens.running.activations import capture
from sheaflens.settings import Settings, Split
from sheaflens.storage.records import Outcome
from sheaflens.studies.influence import influence
from sheaflens.studies.retrieve import retrieve, usable
from sheaflens.studies.sweep import readings
from sheaflens.studies.sweep.batches import Batch, failure, success
from sheaflens.studies.sweep.cells import Source
from sheaflens.studies.sweep.config import SweepConfig
from sheaflens.studies.sweep.store import Store, cell_id
from sheaflens.studies.sweep.workers import Runner
from sheaflens.version import VERSION

LAYERS_IN_BATCH = 4
CHOICES_IN_BATCH = 16
INFLUENCE_TEXTS = 50

Finished = list[tuple[Settings, Outcome]]
Place = tuple[int, int, Choice]  # seed, layer, choice


@dataclass(frozen=True)
class Run:
    config: SweepConfig
    store: Store
    run_batches: Runner
    facts: Facts | None


class SourceRun:
    def __init__(
        self, run: Run, source: Source, model: Model | None, identity: dict[str, str]
    ) -> None:
        self.run, self.source, self.model = run, source, model
        self.n_pairs, self.n_negatives, self.width = readings.shape(source, model)
        facts = run.facts.source.sha256 if run.facts else None
        columns = run.config.columns, run.config.fact_columns  # One file can be read in many ways.
        identity = {**identity, "columns": str(columns)} if any(columns) else identity
        self.shared = (identity, sorted(run.config.measures), run.config.resamples, facts, VERSION)
        self.outcomes: dict[Settings, Outcome] = {}

    def finish(self) -> Finished:
        cells = [self._resolved(cell) for cell in self.source.cells]
        valid = {_place(cell): cell for cell in cells if cell not in self.outcomes}
        for cell in valid.values():
            if outcome := self.run.store.finished(cell_id(self.shared, asdict(cell))):
                self.outcomes[cell] = outcome
        if pending := {p: cell for p, cell in valid.items() if cell not in self.outcomes}:
            self._compute(valid, pending)
        return [(cell, self.outcomes[cell]) for cell in cells]

    def _resolved(self, cell: Settings) -> Settings:
        """The cell with its defaults filled in. One that cannot be fitted fails here."""
        try:
            k, m = cell.dimensions(cell.split_sizes(self.n_pairs)[0], self.width)
            layer = self.model.layer(cell.layer) if self.model else cell.layer
        except ValueError as error:
            self._record(cell, failure(error))
            return cell
        return replace(cell, k=k, m=m, layer=layer)

    def _record(self, cell: Settings, outcome: Outcome) -> None:
        described = {**self.source.labels, **asdict(cell), **outcome}
        self.run.store.record(cell_id(self.shared, asdict(cell)), described)
        self.outcomes[cell] = outcome

    def _compute(self, valid: Iterable[Place], pending: dict[Place, Settings]) -> None:
        config, first = self.run.config, self.source.cells[0]
        splits = {seed: self._split(replace(first, seed=seed)) for seed in config.seeds}
        # A batch with any cell to do is computed whole, so a resumed run rounds as an unbroken one.
        plan = [step for step in _plan(valid) if any(p in pending for p in product(*step))]
        layers = sorted({layer for _, some, _ in plan for layer in some})
        try:
            read = readings.read(self.source, self.model, layers, list(splits.values()))
            if self.model and self.run.facts:  # one pass for all layers, which cells find cached
                texts = FactRows.of(usable(self.run.facts, first, has_pairs=True)).texts
                capture(self.model, [texts], layers, first.protocol, first.pooling)
        except Exception as error:
            for cell in pending.values():
                self._record(cell, failure(error))
            return

        def batches() -> Iterator[Batch]:
            for (seed,), some, choices in progress(plan, "Sweeping"):
                a, b, c, d = read.parts(splits[seed], some)
                yield Batch(some, choices, a, b, c, d, seed, config.resamples, config.measures)

        for batch, found in self.run.run_batches(batches()):
            for (layer, choice), outcome in found.items():
                if (place := (batch.seed, layer, choice)) in pending:
                    if layer in read.origins and "figures" in outcome:
                        outcome = self._with_model(
                            pending[place], batch, read.origins[layer], outcome
                        )
                    self._record(pending[place], outcome)

    def _split(self, cell: Settings) -> Split:
        """A seed's split, without the non-paraphrases that no cell reads."""
        split = cell.split(self.n_pairs, self.n_negatives)
        if "contrastive" not in self.run.config.restrictions:
            split = split._replace(fitted_negatives=[])
        if "cross_validation" not in self.run.config.measures:
            split = split._replace(held_out_negatives=[])
        return split

    def _with_model(
        self, cell: Settings, batch: Batch, origin: Origin, outcome: Outcome
    ) -> Outcome:
        """Add the studies that run the model. They stay in this process, where the model is."""
        assert self.model is not None and self.source.pairs is not None
        seed, layer, (restriction, k, m) = _place(cell)
        summary: dict[str, Figure] = {}
        try:
            if "influence" in self.run.config.measures:
                fitted = batch.vectors(batch.layers.index(layer)).solve(k, m, restriction, seed)
                held_out = self._split(cell).held_out[:INFLUENCE_TEXTS]
                texts = [self.source.pairs[i][0] for i in held_out]
                summary |= influence(self.model, located(fitted, origin), texts, seed=seed).summary
            if self.run.facts:
                summary |= retrieve(self.model, self.run.facts, replace(cell, fit=None)).summary
        except Exception as error:
            return failure(error)
        return {"figures": outcome["figures"] | success(summary)["figures"]}


def _place(cell: Settings) -> Place:
    assert cell.layer is not None and cell.restriction and cell.k and cell.m
    return cell.seed, cell.layer, Choice(cell.restriction, cell.k, cell.m)


def _plan(places: Iterable[Place]) -> list[tuple[list[int], list[int], list[Choice]]]:
    """Batches of one seed, some layers and some choices. Equal shapes share a compilation."""
    seeds, layers, choices = (sorted(set(axis)) for axis in zip(*places, strict=True))
    step = max(LAYERS_IN_BATCH, jax.local_device_count())
    return [
        ([seed], layers[i : i + step], choices[j : j + CHOICES_IN_BATCH])
        for j in range(0, len(choices), CHOICES_IN_BATCH)
        for i in range(0, len(layers), step)
        for seed in seeds
    ]
