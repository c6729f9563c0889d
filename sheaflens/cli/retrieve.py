"""sheaflens retrieve"""

from typing import Annotated

from typer import Option

from sheaflens.cli.options import FitOptions, ModelOptions, Output, listed
from sheaflens.data import read_facts, read_pairs


def retrieve(
    model: ModelOptions,
    fit: FitOptions,
    output: Output,
    facts: Annotated[
        str | None, Option(help="A file or counterfact. Default: the built-in sample.")
    ] = None,
    pairs: Annotated[
        str | None, Option(help="Fit on this file, or mrpc, paws or qqp, instead of the facts.")
    ] = None,
    columns: Annotated[
        str | None, Option(help="The pairs' columns, if unclear.", metavar="A,B[,LABEL]")
    ] = None,
) -> None:
    """Test whether H⁰ holds facts, by retrieving held-out ones."""
    settings = fit.settings()
    known = read_facts(facts)
    read = None if pairs is None else read_pairs(pairs, columns=listed(columns, str, "--columns"))
    if read is not None:
        settings.split_sizes(len(read))
    from sheaflens.studies import retrieve as study

    study.usable(known, settings, read is not None)
    output.finish(study.retrieve(model.load(settings.layer), known, settings, pairs=read))
