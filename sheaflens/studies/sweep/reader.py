"""One loaded model, or a user's arrays: it plans its subjects' cells and reads their vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import torch
from jaxtyping import Float

import bridge
from core_jax.sheaf.fit import Choice
from frontend_torch import load_model
from sheaflens.measures.assembly import describe_model
from sheaflens.measures.pairs import ModelVectors
from sheaflens.measures.splits import PairSplit, choose_pairs, split_pairs
from sheaflens.objects.origin import Origin
from sheaflens.results.part import Part
from sheaflens.running.activations import Captured, capture
from sheaflens.running.fitting import differences
from sheaflens.running.identity import model_identity
from sheaflens.settings import Settings
from sheaflens.storage.resumable import hashed
from sheaflens.studies.sweep.arrays import Series
from sheaflens.studies.sweep.batches import Batch, Outcome, Outcomes, cause
from sheaflens.studies.sweep.cells import Subject
from sheaflens.studies.sweep.config import ModelEntry
from sheaflens.studies.sweep.inputs import Inputs, model_measure
from sheaflens.studies.sweep.measures import Fitted
from sheaflens.studies.sweep.plan import Place, Plan, Step, steps_for

Rows = Float[torch.Tensor, "texts d"]  # torch picks rows on any device, with nothing to compile


class Reader:
    """It holds one subject's splits, and one pass's activations, on the model's device."""

    def __init__(self, entry: ModelEntry | None, inputs: Inputs) -> None:
        options: dict[str, Any] = dict(entry or {})
        self.model = load_model(options.pop("name"), **options) if entry else None
        self.identity = model_identity(self.model) if self.model else {}
        self.inputs = inputs
        self._splits: dict[int, dict[int, PairSplit]] = {}
        self._held: tuple[Any, Any] = (None, None)
        self._other: dict[Any, dict[int, Captured]] = {}

    def plan(self, subject: Subject) -> Plan:
        try:
            splits = self._splits_of(subject)
        except ValueError as error:
            return Plan([cause(error)] * len(subject.cells))
        width, sizes = self._width(subject), {s: differences(p.fitted) for s, p in splits.items()}

        def place(cell: Settings) -> Place | str:
            try:
                choice = Choice(cell.map, *cell.dimensions(sizes[cell.seed], width))
                layer: Any = self.model.layer(cell.layer) if self.model else cell.layer
            except ValueError as error:
                return cause(error)
            return Place(cell.seed, layer, choice)

        places, first = [place(cell) for cell in subject.cells], next(iter(splits.values()))
        counts = (len(_texts([first])), len(_texts(list(splits.values()))), width)
        steps = steps_for([p for p in places if isinstance(p, Place)], *counts)
        notes = [note for note in first.account.notes if "were left out" in note]
        if subject.series:
            return Plan(places, steps, data=hashed(subject.series.contents()), notes=notes)
        assert self.model is not None and subject.pairs is not None
        data, described = (
            hashed(list(subject.pairs), subject.pairs.negatives),
            describe_model(self.model),
        )
        return Plan(places, steps, self.identity, data, described, self.model.n_layers, notes)

    def batch(self, subject: Subject, step: Step) -> Batch:
        split = self._splits_of(subject)[step.seed]
        if subject.series:
            return self._batch(
                subject, step, *_read_arrays(subject, subject.series, split, step.layers)
            )
        return self._batch(subject, step, *self._read(subject, step.read_with))

    def rehearsal(self, subject: Subject, step: Step) -> Batch:
        """A batch of noise with the step's shapes, to compile on while the model reads."""
        texts, width = _texts([self._splits_of(subject)[step.seed]]), self._width(subject)
        noise = torch.randn(len(texts), width, generator=torch.Generator().manual_seed(0))
        noise = noise.to(self.model.device if self.model else "cpu")
        layers = {layer: (noise, Origin(layer, width)) for layer in step.layers}
        return replace(self._batch(subject, step, texts, layers), subject=None)

    def completed(self, subject: Subject, batch: Batch, outcomes: Outcomes) -> Outcomes:
        """Add what needs the model, and tell each fit that is kept where it belongs."""
        placed = subject.series is None or subject.series.placed
        if not (self.inputs.data or (subject.saved and placed)):
            return outcomes

        def whole(place: Place, outcome: Outcome) -> Outcome | str:
            vectors = batch.vectors[batch.step.layers.index(place.layer)]
            settings = replace(
                subject.cells[0], seed=place.seed, layer=place.layer, **place.choice._asdict()
            )
            read = partial(self._read_other, settings, batch.step.read_with)
            try:
                cell = Fitted(
                    settings, vectors.located(jax.device_put(outcome.fit)), batch.split, read
                )
                parts = [
                    model_measure(name).measure(self.model, cell, self.inputs.config, data)
                    for name, data in self.inputs.data.items()
                ]
            except Exception as error:
                return cause(error)
            return replace(outcome, part=Part.join(outcome.part, *parts), fit=cell.dec)

        return {
            p: found if isinstance(found, str) else whole(p, found) for p, found in outcomes.items()
        }

    def _width(self, subject: Subject) -> int:
        return self.model.width if self.model else subject.series.shape[1]  # type: ignore[union-attr]

    def _splits_of(self, subject: Subject) -> dict[int, PairSplit]:
        """By seed, without the non-paraphrases that no cell reads."""
        if subject.number not in self._splits:
            contrastive = any(cell.map == "contrastive" for cell in subject.cells)
            if subject.series:
                choose = partial(choose_pairs, subject.series.row_names(), words=False)
            elif self.model:
                choose = partial(split_pairs, self.model, subject.pairs, contrastive=contrastive)
            plain = replace(subject.cells[0], k=None, m=None)
            splits = {seed: choose(replace(plain, seed=seed)) for seed in self.inputs.config.seeds}
            if "cross_validation" not in self.inputs.config.measures:
                splits = {seed: replace(s, held_out_negatives=[]) for seed, s in splits.items()}
            self._splits = {subject.number: splits}
        return self._splits[subject.number]

    def _read(
        self, subject: Subject, layers: Sequence[int]
    ) -> tuple[Mapping[str, int], Mapping[int, tuple[Rows, Origin]]]:
        """Each text that any seed uses is read once. A pass that failed is not tried again."""
        assert self.model is not None
        if self._held[0] != (key := (subject.number, layers)):
            self._held, self._other = (None, None), {}
            texts, cell = _texts(list(self._splits_of(subject).values())), subject.cells[0]
            try:
                read = capture(self.model, [list(texts)], layers, cell.protocol, cell.pooling)
                found = {n: (bridge.to_torch(x), origin) for n, ((x,), origin) in read.items()}
                self._held = key, (texts, found)
            except Exception as error:
                self._held = key, cause(error)
        if isinstance(self._held[1], str):
            raise ValueError(self._held[1])
        return self._held[1]

    def _read_other(self, cell: Settings, layers: Sequence[int], texts: Sequence[str]) -> Captured:
        assert self.model is not None and cell.layer is not None
        # A seed only reorders the texts, so they are read in one order for all the cells.
        distinct = {text: row for row, text in enumerate(sorted(set(texts)))}
        if (key := (cell.protocol, layers, *distinct)) not in self._other:
            self._other[key] = capture(
                self.model, [list(distinct)], layers, cell.protocol, cell.pooling
            )
        (x,), origin = self._other[key][cell.layer]
        return Captured([bridge.to_jax(bridge.to_torch(x)[[distinct[t] for t in texts]])], origin)

    def _batch(
        self,
        subject: Subject,
        step: Step,
        rows: Mapping[str, int],
        layers: Mapping[int, tuple[Rows, Origin]],
    ) -> Batch:
        split = self._splits_of(subject)[step.seed]
        parts = (split.fitted, split.held_out, split.held_out_negatives, split.fitted_negatives)
        picks = [[rows[pair[side]] for pair in part] for part in parts for side in (0, 1)]

        def vectors(x: Rows, origin: Origin) -> ModelVectors:
            *sides, g, h = (x[pick] for pick in picks)
            a, b, c, d, e, f = map(bridge.to_jax, sides)
            negatives = bridge.to_jax(g - h) if len(g) else None
            return ModelVectors((a, b), (c, d), (e, f), negatives, origin, split=split)

        found = [vectors(*layers[layer]) for layer in step.layers]
        used = sorted({row for pick in picks for row in pick})
        not_finite = [layer for layer in step.layers if not layers[layer][0][used].isfinite().all()]
        shared = (self.inputs.on_arrays, self.inputs.config.resamples, not_finite)
        return Batch(subject.number, step, split, found, *shared)


def _texts(splits: Sequence[PairSplit]) -> dict[str, int]:
    """A row for each distinct text."""
    parts = (
        p for s in splits for p in (s.fitted, s.held_out, s.held_out_negatives, s.fitted_negatives)
    )
    distinct = dict.fromkeys(text for part in parts for pair in part for text in pair)
    return {text: row for row, text in enumerate(distinct)}


def _read_arrays(
    subject: Subject, series: Series, split: PairSplit, layers: Sequence[int]
) -> tuple[dict[str, int], dict[int, tuple[Rows, Origin]]]:
    rows, cell = [*split.rows.fitted, *split.rows.held_out], subject.cells[0]
    names = [pair[side] for side in (0, 1) for pair in (*split.fitted, *split.held_out)]
    device = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
    origin = Origin(0, series.shape[1], protocol=cell.protocol, pooling=cell.pooling)
    read = {
        n: torch.from_numpy(series.layers[n].read(rows)).flatten(0, 1).to(device) for n in layers
    }
    return {n: i for i, n in enumerate(names)}, {
        n: (x, replace(origin, layer=n)) for n, x in read.items()
    }
