"""sheaflens retrieve"""

from typing import Annotated

from typer import Option

from sheaflens.cli.options import (
    Columns,
    FactColumns,
    FitOptions,
    ModelOptions,
    Output,
    PairOptions,
)
from sheaflens.data import read_facts
from sheaflens.errors import InputError


def retrieve(
    model: ModelOptions,
    fit: FitOptions,
    output: Output,
    facts: Annotated[
        str | None, Option(help="A file or counterfact. Default: the built-in sample.")
    ] = None,
    fact_columns: FactColumns = None,
    pairs: Annotated[
        str | None, Option(help="Fit on this file, or mrpc, paws or qqp, instead of the facts.")
    ] = None,
    columns: Columns = None,
) -> None:
    """Test whether H⁰ holds facts, by retrieving held-out ones."""
    if columns and pairs is None:
        raise InputError("--columns is for --pairs: name the facts' columns with --fact-columns.")
    settings, known = fit.settings(), read_facts(facts, columns=fact_columns)
    read = None if pairs is None else PairOptions(pairs, columns).read(settings)
    from sheaflens.studies import retrieve as study

    study.usable(known, settings, read is not None)
    output.finish(study.retrieve(model.load(settings.layer), known, settings, pairs=read))
