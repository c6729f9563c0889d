"""sheaflens locate"""

from pathlib import Path
from typing import Annotated, Literal

from sheaflens.cli.options import ModelOptions, Output, listed, option
from sheaflens.cli.tasks import NAMED, TaskOptions


def locate(
    model: ModelOptions,
    output: Output,
    reading: TaskOptions,
    task: Annotated[
        str,
        option("Task", "A file, or a built-in name. Default: ioi.", metavar=NAMED),
    ] = "ioi",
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
    from sheaflens.circuits import read_graph
    from sheaflens.circuits.documents import built_in
    from sheaflens.circuits.task import agreement

    # Files and options are checked first, so that a typing mistake costs no download.
    read = reading.read(task, bool(agreement.is_named(task) or built_in(task))) or task
    scores = read_graph(graph) if graph else None
    from sheaflens.studies.locate import check_options
    from sheaflens.studies.locate import locate as study

    level = level or ("edges" if graph else "sites")
    check_options(level, faithfulness, size, attribution, bool(graph), prompts, random, seed)
    result = study(
        model.load(),
        read,
        metric=reading.metric,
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
