"""sheaflens reproduce"""

from pathlib import Path
from typing import Annotated

from typer import Option

from sheaflens.cli.options import ModelOptions, listed, option, show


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
) -> None:
    """Run every experiment of the paper, beside its published figures. It resumes."""
    from sheaflens.studies.reproduce.folder import Folder
    from sheaflens.studies.reproduce.plan import Reproduction, chosen_parts
    from sheaflens.studies.reproduce.published import published_for
    from sheaflens.studies.reproduce.run import reproduce as run

    plan = Reproduction(data, quick, prompts, sweep_prompts, layer, shuffle, seed)
    parts = chosen_parts(listed(only, str, "--only"))
    # No time in the name, so that the same command finds the same folder.
    out = out or Path("runs", f"reproduce-{Path(model.model).name}{'-quick' * quick}")
    published_for(model.model, published)
    plan.check()
    Folder(out).check(plan.identity())
    show(run(model.load(layer), out, plan, only=parts, published=published), out)
