"""sheaflens locate"""

from pathlib import Path
from typing import Annotated, Literal

from sheaflens.cli.lens import NAMED, MetricOption
from sheaflens.cli.options import RENAMES, ModelOptions, Output, listed, option
from sheaflens.errors import InputError


def locate(
    model: ModelOptions,
    output: Output,
    task: Annotated[
        str,
        option("Claim", "A file, or ioi (the default), induction, greater-than.", metavar=NAMED),
    ] = "ioi",
    task_columns: Annotated[
        str | None, option("Claim", "The task's columns, as in prompt=clean.", metavar=RENAMES)
    ] = None,
    metric: MetricOption = None,
    level: Annotated[
        Literal["sites", "edges"] | None, option("Circuit", "What it is made of. Default: sites.")
    ] = None,
    faithfulness: Annotated[
        float, option("Circuit", "The share of the behaviour to keep. Default: 0.8.")
    ] = 0.8,
    size: Annotated[int | None, option("Circuit", "Take so many of the best instead.")] = None,
    attribution: Annotated[
        Literal["integrated", "plain"], option("Circuit", "What ranks them. Default: integrated.")
    ] = "integrated",
    graph: Annotated[
        Path | None, option("Circuit", "Rank edges by this JSON, from EAP-IG or MIB.")
    ] = None,
    positions: Annotated[
        str | None, option("Sizes", "The maps' columns: marks or indices.", metavar="A,B,...")
    ] = None,
    prompts: Annotated[
        int | None, option("Sizes", "In every step. Default: what each step can afford.")
    ] = None,
    random: Annotated[int, option("Sizes", "Random circuits. Default: 39.")] = 39,
    seed: Annotated[int, option("Sizes", "Seeds every random draw. Default: 0.")] = 0,
) -> None:
    """Find the heads, MLPs and edges that do a task, and test the circuit that they make."""
    from sheaflens.circuits import read_graph, read_task
    from sheaflens.circuits.documents import built_in

    # Files and options are checked first, so that a typing mistake costs no download.
    if task_columns and built_in(task):
        raise InputError("--task-columns names the columns of a file: give one with --task.")
    read = built_in(task) or read_task(task, columns=task_columns)
    scores = read_graph(graph) if graph else None
    from sheaflens.studies.locate import check_options
    from sheaflens.studies.locate import locate as study

    level = level or ("edges" if graph else "sites")
    check_options(level, faithfulness, size, attribution, bool(graph), prompts, random, seed)
    result = study(
        model.load(),
        read,
        metric=metric,
        level=level,
        faithfulness=faithfulness,
        size=size,
        attribution=attribution,
        graph=scores,
        positions=listed(positions, str, "--positions"),
        n_prompts=prompts,
        n_random=random,
        seed=seed,
    )
    output.finish(result)
