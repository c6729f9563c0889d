"""The effect of removing a cell's H⁰ and H¹, against their controls."""

from dataclasses import replace

from frontend_torch import Model
from sheaflens.measures.influence import Design, measure_influence, sheaf_targets
from sheaflens.results.part import Part
from sheaflens.studies.sweep.config import SweepConfig
from sheaflens.studies.sweep.measures import Fitted


def read(config: SweepConfig) -> Design:
    # Every cell meets every null, or the correction over cells would see only the lucky ones.
    counts = {"n_controls": config.controls} if config.controls else {}
    return Design(effect=config.effect, always_refit=True, **counts)  # type: ignore[arg-type]


def measure(model: Model, cell: Fitted, config: SweepConfig, design: Design) -> Part:
    seed, texts = cell.settings.seed, cell.split.test_texts(config.texts)
    design = replace(design, protocol=cell.settings.protocol, seed=seed)
    targets = sheaf_targets(cell.dec, ("h0", "h1"), seed)
    return measure_influence(model, targets, texts, design).part()
