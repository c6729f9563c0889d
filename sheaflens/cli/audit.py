"""sheaflens audit"""

from typing import Annotated, Any, Literal

from sheaflens.cli.options import (
    RENAMES,
    Encoding,
    ModelOptions,
    Output,
    layer_list,
    listed,
    option,
)
from sheaflens.errors import InputError
from sheaflens.settings import Settings

Method = Literal["mean_difference", "probe", "das"]
Metric = Literal["logit_difference", "probability_difference", "kl", "kl_difference"]


def audit(
    model: ModelOptions,
    output: Output,
    task: Annotated[
        str | None,
        option(
            "Task",
            "A file, agreement (the default), ioi, induction or greater-than.",
            metavar="NAME|FILE",
        ),
    ] = None,
    task_columns: Annotated[
        str | None, option("Task", "The file's columns, as in prompt=sentence.", metavar=RENAMES)
    ] = None,
    encoding: Encoding = None,
    chat: Annotated[
        bool, option("Task", "Each prompt is a user's turn in a chat.", "--chat")
    ] = False,
    metric: Annotated[Metric | None, option("Task", "Default: the logit difference.")] = None,
    direction: Annotated[
        str,
        option(
            "Direction",
            "mean_difference (the default), probe, das, or your own.",
            metavar="NAME|FILE",
        ),
    ] = "mean_difference",
    rank: Annotated[int | None, option("Direction", "How many directions to fit.")] = None,
    rows: Annotated[
        Literal["features", "subspace", "layers", "blocks"] | None,
        option("Direction", "What the file's rows are, if its shape leaves that open."),
    ] = None,
    features: Annotated[
        str | None,
        option("Direction", "Which of the file's features. Default: all.", metavar="N,..."),
    ] = None,
    refit: Annotated[
        Method | None, option("Direction", "How the file's direction was fitted.")
    ] = None,
    layer: Annotated[
        int | None,
        option("Place", "0 is the embedding. Default: the file's, or 2/3 of the way up."),
    ] = None,
    layers: Annotated[
        str | None, option("Place", "all, or a list such as 2,5,8: a search.")
    ] = None,
    site: Annotated[str | None, option("Place", "Such as mlp.8, neurons.8 or head.9.6.")] = None,
    position: Annotated[
        str, option("Place", "A mark, changed, all, a token's index, or end (the default).")
    ] = "end",
    prompts: Annotated[int | None, option("Sizes", "The most to test on. Default: 200.")] = None,
    nulls: Annotated[int | None, option("Sizes", "Draws of each null. Default: 39, or 19.")] = None,
    evidence: Annotated[
        bool, option("Sizes", "Add the dose curve, side effects and the map (the default).")
    ] = True,
    seed: Annotated[int, option("Sizes", "Seeds every random draw. Default: 0.")] = 0,
) -> None:
    """Test whether a model uses a direction for a task: a probe, an SAE feature or your own."""
    from sheaflens.circuits.documents import built_in
    from sheaflens.circuits.task import agreement, read_task

    # Files are read first, so that a typing mistake costs no download.
    Settings(seed=seed)
    searched, chosen = layer_list(layers), listed(features, int, "--features")
    if layer is not None and (site or layers):
        raise InputError("--layer names the whole place: leave out --site and --layers, or it.")
    read: Any = task
    if not (agreement.is_named(task) or built_in(task)):
        read = read_task(str(task), columns=task_columns, chat=chat, encoding=encoding)
        read.check_size()
    elif task_columns or chat or encoding:
        raise InputError("--task-columns, --encoding and --chat are for a file: give --task FILE.")
    tested: Any = direction
    if direction not in Method.__args__:  # type: ignore[attr-defined]
        from sheaflens.storage.directions import read_directions

        tested = read_directions(direction, rows=rows, features=chosen)
    elif rows or features or refit:
        raise InputError("--rows, --features and --refit are for a file: give --direction FILE.")
    loaded = model.load(layer, searched)
    from sheaflens.studies.audit import audit as study

    result = study(
        loaded,
        tested,
        read,
        site=site if layer is None else layer,
        layers=searched,
        position=position,
        metric=metric,
        rank=rank,
        refit=refit,
        n_prompts=prompts,
        n_nulls=nulls,
        evidence=evidence,
        seed=seed,
    )
    output.finish(result)
