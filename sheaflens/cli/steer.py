"""sheaflens steer"""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from sheaflens.cli.finishing import finish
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
from sheaflens.cli.steer_options import ScorerOptions, TraitOptions
from sheaflens.data import read_prompts
from sheaflens.data.prompts import read_questions
from sheaflens.errors import InputError
from sheaflens.objects.comparison import METHODS, Comparison, Search
from sheaflens.settings import MAPS


@dataclass(frozen=True)
class ComparisonOptions:
    methods: Annotated[str | None, option("Steering", f"Default: {', '.join(METHODS)}.")] = None
    alpha: Annotated[float | None, option("Steering", "The strength. Default: 0.06.")] = None
    kl: Annotated[
        float | None,
        option(
            "Steering",
            "Pick each strength to reach this KL. With --search, the most KL: 0.4.",
            metavar="BUDGET",
        ),
    ] = None
    alphas: Annotated[str | None, option("Steering", "A sweep, such as 0.1,0.2,0.5.")] = None
    maps: Annotated[str | None, option("Steering", "A grid of maps: all, or a list.")] = None
    ablations: Annotated[bool, option("Steering", "Also generate without H¹ and without H⁰.")] = (
        True
    )
    pushes: Annotated[int, option("Steering", "Random pushes to test against. Default: 19.")] = 19

    def comparison(self) -> Comparison:
        methods = listed(self.methods, str, "--methods") or METHODS
        maps = MAPS if self.maps == "all" else listed(self.maps, str, "--maps") or ()
        alphas = listed(self.alphas, float, "--alphas") or ()
        return Comparison(methods, self.alpha, self.kl, alphas, maps, self.ablations, self.pushes)


@dataclass(frozen=True)
class DecodingOptions:
    max_new_tokens: Annotated[
        int | None, option("Decoding", "Default: 50, or 32 with --search.")
    ] = None
    temperature: Annotated[float, option("Decoding", "Default: 0, which is greedy.")] = 0.0
    positions: Annotated[
        Literal["both", "prompt", "continuation"],
        option("Decoding", "What to steer. Default: both."),
    ] = "both"
    chat: Annotated[bool, option("Decoding", "Use the model's chat template.", "--chat")] = False


@dataclass(frozen=True)
class SearchOptions:
    search: Annotated[
        bool, option("Search", "Choose a layer and a strength, and test them.", "--search")
    ] = False
    layers: Annotated[str | None, option("Search", "Such as 8,12,16. Default: six of them.")] = None
    keep: Annotated[
        float | None, option("Search", "The least share of known facts to keep. Default: 0.875.")
    ] = None
    ask: Annotated[
        str | None, option("Search", "An instruction to compare steering with.", metavar="TEXT")
    ] = None

    def plan(self, compared: ComparisonOptions) -> Search | None:
        if not self.search:
            if any(value is not None for value in (self.layers, self.keep, self.ask)):
                raise InputError("--layers, --keep and --ask belong to a search: add --search.")
            return None
        if compared.alpha is not None or compared.maps or compared.methods not in (None, "caa"):
            raise InputError(
                "--search chooses the strength of caa: drop --alpha, --maps and --methods, or "
                "give another method's vector with --vector."
            )
        budget = {"keep": self.keep, "kl": compared.kl}
        given: dict[str, Any] = {name: value for name, value in budget.items() if value is not None}
        alphas = listed(compared.alphas, float, "--alphas") or ()
        return Search(listed(self.layers, int, "--layers"), alphas, pushes=compared.pushes, **given)


def steer(
    model: ModelOptions,
    compared: ComparisonOptions,
    searched: SearchOptions,
    style: StyleOptions,
    trait: TraitOptions,
    judge: ScorerOptions,
    decode: DecodingOptions,
    pairs: PairOptions,
    fit: FitOptions,
    output: Output,
    prompt: Annotated[
        list[str] | None, Option(help="Continue this text, unscored. May be repeated.")
    ] = None,
    prompts: Annotated[
        Path | None, Option(help="Prompts to test on: one a line, a table or A/B questions.")
    ] = None,
    facts: Annotated[
        str | None, Option(help="Prompts and answers: a file or counterfact. Default: the sample.")
    ] = None,
    fact_columns: FactColumns = None,
    n_prompts: Annotated[
        int | None, Option(help="How many to test. Default: up to 100, or 24 with --search.")
    ] = None,
    vector: Annotated[
        Path | None, option("Steering", "Your own .gguf or .safetensors vector, to test.")
    ] = None,
) -> None:
    """Steer toward a trait: compare methods, or search for a layer and a strength.

    An interrupted run goes on when it is repeated with --out set to its folder.
    """
    settings, comparison, search = fit.settings(), compared.comparison(), searched.plan(compared)
    if prompt and (search or prompts):
        raise InputError("--prompt is for a quick look: drop it, and list prompts in --prompts.")
    if prompts and facts and not search:
        raise InputError("A comparison tests one list: give --prompts or --facts, or add --search.")
    if search and trait.completions:
        raise InputError("--completions is the paper's comparison: drop it, or drop --search.")
    styles = trait.read(style)
    read = pairs.read(settings) if comparison.needs_fit and not search else None
    known = read_prompts(facts, columns=fact_columns, encoding=style.encoding)
    asked = read_questions(prompts, encoding=style.encoding) if prompts else None
    scorer = judge.scorer()
    from frontend_torch import Decoding
    from sheaflens.storage.batches import PIECES
    from sheaflens.storage.items import load
    from sheaflens.studies.steer import quick_look, steering_search, steering_study
    from sheaflens.studies.steer.search import NEW_TOKENS

    default = NEW_TOKENS if search else Decoding.max_new_tokens
    length = default if decode.max_new_tokens is None else decode.max_new_tokens
    decoding = Decoding(length, decode.temperature, settings.seed, decode.positions, decode.chat)
    imported = None if vector is None else load(vector, layer=settings.layer)
    loaded, folder = (
        model.load(settings.layer, search.layers if search else None),
        output.folder("steer"),
    )
    plan = (settings, comparison, decoding)
    shared: dict[str, Any] = {"styles": styles, "vector": imported}
    scored = {**shared, "n_prompts": n_prompts, "scorer": scorer, "resume": folder}
    try:
        if search:
            result = steering_search(
                loaded,
                prompts=asked,
                search=search,
                decoding=decoding,
                settings=settings,
                facts=known,
                ask=searched.ask,
                **scored,
            )
        elif prompt:
            result = quick_look(loaded, prompt, *plan, pairs=read, facts=known, **shared)
        else:
            tested = asked or (known if facts else None)
            result = steering_study(loaded, tested, *plan, pairs=read, **scored)
    except KeyboardInterrupt:
        if (folder / PIECES).is_dir():
            print(f"To go on from here, repeat the command with --out {folder}", file=sys.stderr)
        raise
    finish(result, folder)
    shutil.rmtree(folder / PIECES, ignore_errors=True)
