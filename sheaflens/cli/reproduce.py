"""sheaflens reproduce"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sheaflens.cli.finishing import finish
from sheaflens.cli.options import (
    Columns,
    EffectOption,
    Encoding,
    FactColumns,
    ModelOptions,
    Positive,
    Threshold,
    listed,
    option,
)
from sheaflens.errors import InputError


def reproduce(
    model: ModelOptions,
    out: Annotated[
        Path | None,
        Option(help="A new folder, or an earlier run's to resume. Default: runs/reproduce-MODEL."),
    ] = None,
    only: Annotated[
        str | None,
        Option(
            help="Some of spectrum, discrimination, influence, layers, retrieval, topology, "
            "steering, strengths and repetition, separated by commas.",
            metavar="PARTS",
        ),
    ] = None,
    published: Annotated[
        str | None,
        Option(help="Cite the figures of gpt2, mistral-7b, llama-3-8b, llama-2-7b or llama-2-13b."),
    ] = None,
    data: Annotated[
        Path | None,
        option("Samples", "Holds the folders mrpc, paws, qqp and counterfact. Default: the hub."),
    ] = None,
    pairs: Annotated[str | None, option("Pairs", "A file or data set, in place of MRPC.")] = None,
    columns: Columns = None,
    threshold: Threshold = None,
    positive: Positive = None,
    facts: Annotated[str | None, Option(help="A file, in place of CounterFact.")] = None,
    fact_columns: FactColumns = None,
    encoding: Encoding = None,
    quick: Annotated[
        bool, option("Samples", "Small samples; without --data, the built-in ones.", "--quick")
    ] = False,
    prompts: Annotated[
        int | None, option("Samples", "Prompts to steer. Default: the paper's 1,000.")
    ] = None,
    sweep_prompts: Annotated[
        int | None, option("Samples", "Those steered at each weaker α. Default: up to 200.")
    ] = None,
    shuffle: Annotated[
        bool, option("Samples", "Draw samples by the seed, not in file order.", "--shuffle")
    ] = False,
    seed: Annotated[int, option("Samples", "Seeds every random draw. Default: 0.")] = 0,
    layer: Annotated[int | None, option("Model", "Default: 2/3 of the way up.")] = None,
    restriction: Annotated[
        str | None, option("Model", "The default protocol's map. Default: ridge.")
    ] = None,
    effect: EffectOption = None,
) -> None:
    """Run every experiment of the paper, beside its published figures. It resumes."""
    from sheaflens.data import read_facts, read_pairs

    if (pairs is None and (columns or positive or threshold is not None)) or (
        fact_columns and facts is None
    ):
        raise InputError("Columns and labels describe a file of yours: give --pairs or --facts.")
    own: Any = {"restriction": restriction, "effect": effect}
    if pairs is not None:
        labels: Any = {"threshold": threshold, "positive": positive}
        own["pairs"] = read_pairs(pairs, columns=columns, encoding=encoding, **labels)
    if facts is not None:
        own["facts"] = read_facts(facts, columns=fact_columns, encoding=encoding)
    from sheaflens.storage.resumable import ResumableFolder
    from sheaflens.studies.reproduce.plan import Reproduction, chosen_parts
    from sheaflens.studies.reproduce.published import published_for
    from sheaflens.studies.reproduce.run import check_folder, run_steps

    plan = Reproduction(data, quick, prompts, sweep_prompts, layer, shuffle, seed, **own)
    parts = chosen_parts(listed(only, str, "--only"))
    # No time in the name, so that the same command finds the same folder.
    kind = "-quick" * quick + "-untrained" * model.untrained
    folder = ResumableFolder(out or Path("runs", f"reproduce-{Path(model.model).name}{kind}"))
    published_for(model.model, published)
    check_folder(folder, plan, parts)
    result = run_steps(model.load(layer), folder, plan, parts, published)
    finish(result, folder.path, lambda: folder.publish(result))
