"""sheaflens retrieve"""

from typing import Annotated

from typer import Option

from sheaflens.cli.options import (
    Columns,
    Encoding,
    FactColumns,
    FitOptions,
    ModelOptions,
    Output,
    PairOptions,
    Positive,
    Threshold,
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
    threshold: Threshold = None,
    positive: Positive = None,
    encoding: Encoding = None,
) -> None:
    """Test whether H⁰ holds facts, by retrieving held-out ones."""
    if columns and pairs is None:
        raise InputError("--columns is for --pairs: name the facts' columns with --fact-columns.")
    if pairs is None and (threshold, positive) != (None, None):
        raise InputError("--threshold and --positive are for --pairs: give it, or leave them out.")
    settings, known = fit.settings(), read_facts(facts, columns=fact_columns, encoding=encoding)
    options = PairOptions(pairs, columns, threshold, positive, encoding)
    read = None if pairs is None else options.read(settings)
    from sheaflens.measures.facts import split_facts
    from sheaflens.studies import retrieve as study

    split_facts(known, settings, has_pairs=read is not None)  # to refuse before the model loads
    output.finish(study.retrieve(model.load(settings.layer), known, settings, pairs=read))
