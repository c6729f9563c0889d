"""The retrieval of held-out facts, with a cell's map, k and m fitted on other facts."""

from dataclasses import replace

from frontend_torch import Model
from sheaflens.data import Facts, read_facts
from sheaflens.measures.fact_fits import study_facts
from sheaflens.measures.facts import split_facts, usable
from sheaflens.results.part import Part
from sheaflens.studies.sweep.config import SweepConfig
from sheaflens.studies.sweep.measures import Fitted


def read(config: SweepConfig) -> Facts:
    usable(facts := read_facts(config.facts, columns=config.fact_columns, encoding=config.encoding))
    return facts


def measure(model: Model, cell: Fitted, config: SweepConfig, facts: Facts) -> Part:
    settings = replace(cell.settings, fit=None, held_out=None)  # they count pairs
    split = split_facts(facts, settings, model)
    (x,), origin = cell.read(split.texts)
    return study_facts(x, split, settings, origin)
