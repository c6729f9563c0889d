"""sheaflens steer"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from sheaflens.cli.options import (
    FactColumns,
    FitOptions,
    ModelOptions,
    Output,
    PairOptions,
    StyleOptions,
    listed,
    option,
)
from sheaflens.data import Styles, read_prompts
from sheaflens.errors import InputError
from sheaflens.objects.comparison import METHODS, Comparison
from sheaflens.settings import MAPS


@dataclass(frozen=True)
class ComparisonOptions:
    methods: Annotated[str | None, option("Steering", f"Default: {', '.join(METHODS)}.")] = None
    alpha: Annotated[float | None, option("Steering", "The strength. Default: 0.3.")] = None
    kl: Annotated[
        float | None, option("Steering", "Pick each strength to reach this KL.", metavar="BUDGET")
    ] = None
    alphas: Annotated[str | None, option("Steering", "A sweep, such as 0.1,0.2,0.5.")] = None
    maps: Annotated[str | None, option("Steering", "A grid of maps: all, or a list.")] = None
    ablations: Annotated[bool, option("Steering", "Also generate without H¹ and without H⁰.")] = (
        True
    )

    def comparison(self) -> Comparison:
        methods = listed(self.methods, str, "--methods") or METHODS
        maps = MAPS if self.maps == "all" else listed(self.maps, str, "--maps") or ()
        alphas = listed(self.alphas, float, "--alphas") or ()
        return Comparison(methods, self.alpha, self.kl, alphas, maps, self.ablations)


@dataclass(frozen=True)
class DecodingOptions:
    max_new_tokens: Annotated[int, option("Decoding", "Default: 50.")] = 50
    temperature: Annotated[float, option("Decoding", "Default: 0, which is greedy.")] = 0.0
    positions: Annotated[
        Literal["both", "prompt", "continuation"],
        option("Decoding", "What to steer. Default: both."),
    ] = "both"
    chat: Annotated[bool, option("Decoding", "Use the model's chat template.", "--chat")] = False


def steer(
    model: ModelOptions,
    compared: ComparisonOptions,
    style: StyleOptions,
    decode: DecodingOptions,
    pairs: PairOptions,
    fit: FitOptions,
    output: Output,
    prompt: Annotated[
        list[str] | None, Option(help="Continue this text, unscored. May be repeated.")
    ] = None,
    facts: Annotated[
        str | None, Option(help="Prompts and answers: a file or counterfact. Default: the sample.")
    ] = None,
    fact_columns: FactColumns = None,
    n_prompts: Annotated[int | None, Option(help="How many to test. Default: up to 100.")] = None,
    completions: Annotated[
        bool, option("Style", "Steer toward CounterFact's false completions.", "--completions")
    ] = False,
    vector: Annotated[
        Path | None, option("Steering", "Add a .gguf or .safetensors vector to the comparison.")
    ] = None,
) -> None:
    """Compare steering methods: style gained and facts kept, against a random push."""
    if completions and style.styles:
        raise InputError("Give either --styles or --completions, not both.")
    settings, comparison = fit.settings(), compared.comparison()
    read, known = pairs.read(settings), read_prompts(facts, columns=fact_columns)
    styles: Styles | Literal["completions"] = "completions" if completions else style.read()
    from frontend_torch import Decoding
    from sheaflens.objects.vectors import SteeringVector
    from sheaflens.storage.items import load
    from sheaflens.studies.steer import quick_look, steering_study

    plan = (settings, comparison, Decoding(**vars(decode), seed=settings.seed))
    imported = None if vector is None else load(vector, layer=settings.layer)
    if not isinstance(imported, SteeringVector | None):
        raise InputError(f"{vector} is not a steering vector.")
    loaded = model.load(settings.layer)
    if prompt:
        result = quick_look(
            loaded, prompt, *plan, pairs=read, styles=styles, facts=known, vector=imported
        )
    else:
        result = steering_study(
            loaded, known, *plan, pairs=read, styles=styles, n_prompts=n_prompts, vector=imported
        )
    output.finish(result)
