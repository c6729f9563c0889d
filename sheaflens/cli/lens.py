"""sheaflens lens"""

from dataclasses import replace
from typing import Annotated

from sheaflens.cli.options import ModelOptions, Output, option
from sheaflens.cli.tasks import NAMED, TaskOptions
from sheaflens.settings import Settings


def lens(
    model: ModelOptions,
    output: Output,
    reading: TaskOptions,
    circuit: Annotated[
        str,
        option(
            "Claim",
            "ioi (the default), induction, greater-than or a TOML or JSON file.",
            metavar=NAMED,
        ),
    ] = "ioi",
    task: Annotated[
        str | None,
        option("Task", "Prompts and labels. Default: a built-in circuit's own.", metavar=NAMED),
    ] = None,
    compare: Annotated[
        str | None, option("Claim", "A second model, to compare geometries.", metavar="MODEL")
    ] = None,
    compare_circuit: Annotated[
        str | None, option("Claim", "Its circuit, if the heads are others.", metavar=NAMED)
    ] = None,
    causal: Annotated[bool, option("Claim", "Also test it by patching (the default).")] = True,
    prompts: Annotated[
        int | None, option("Sizes", "Default: a file's, up to 1,000, or 400 generated.")
    ] = None,
    random: Annotated[int, option("Sizes", "Random circuits. Default: 99.")] = 99,
    probes: Annotated[int, option("Sizes", "Backward passes a prompt. Default: 4.")] = 4,
    rank: Annotated[int, option("Sizes", "Of a class's subspace. Default: 1.")] = 1,
    edge_rank: Annotated[int, option("Sizes", "Of an edge's maps. Default: 4.")] = 4,
    seed: Annotated[int, option("Sizes", "Seeds every random draw. Default: 0.")] = 0,
) -> None:
    """Test whether a circuit stands out from random ones, in geometry and under patching."""
    from sheaflens.circuits import check_pairing, read_circuit
    from sheaflens.circuits.documents import built_in

    # Files are read first, so that a typing mistake costs no download.
    Settings(seed=seed)
    first = built_in(circuit) or read_circuit(circuit)
    second = compare_circuit and (built_in(compare_circuit) or read_circuit(compare_circuit))
    read = reading.read(task, bool(built_in(task)))
    check_pairing(first, read)
    loaded = model.load()
    other = replace(model, model=compare, revision=None, blocks=None).load() if compare else None
    from sheaflens.studies.lens import lens as study

    result = study(
        loaded,
        first,
        read,
        compare=other,
        compare_circuit=second,
        causal=causal,
        metric=reading.metric,
        n_prompts=prompts,
        n_random=random,
        probes=probes,
        rank=rank,
        edge_rank=edge_rank,
        seed=seed,
    )
    output.finish(result)
