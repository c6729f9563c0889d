"""The options of `sheaflens steer` that say what the trait is, and what judges it."""

import runpy
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

from sheaflens.cli.options import StyleOptions, option
from sheaflens.data.prompts import read_questions
from sheaflens.data.traits import Trait, read_trait
from sheaflens.errors import InputError


@dataclass(frozen=True)
class TraitOptions:
    completions: Annotated[
        bool, option("Style", "Steer toward CounterFact's false completions.", "--completions")
    ] = False
    target_system: Annotated[
        str | None, option("Style", "A system prompt that asks for the trait.", metavar="TEXT")
    ] = None
    source_system: Annotated[
        str | None, option("Style", "One that does not. Default: none.", metavar="TEXT")
    ] = None
    questions: Annotated[
        Path | None, option("Style", "What is asked under both. Default: a sample.")
    ] = None

    def read(self, style: StyleOptions) -> Trait | Literal["completions"]:
        instructed = self.target_system is not None
        if sum((self.completions, instructed, style.styles is not None)) > 1:
            raise InputError("Give only one of --styles, --completions and --target-system.")
        if not instructed and (self.source_system is not None or self.questions):
            raise InputError("--source-system and --questions go with --target-system: add it.")
        if self.completions:
            return "completions"
        if not instructed:
            return read_trait(style.styles, columns=style.style_columns, encoding=style.encoding)
        if self.questions:
            asked = [p.text for p in read_questions(self.questions, encoding=style.encoding)]
        else:
            asked = [one.prompt or "" for one in read_trait("cheerful").target]
        return Trait.between(self.target_system, self.source_system or "", asked)


@dataclass(frozen=True)
class ScorerOptions:
    scorer_function: Annotated[
        str | None,
        option("Scorer", "Your function from a text to a number.", "--scorer", metavar="FILE:NAME"),
    ] = None
    classifier: Annotated[
        str | None, option("Scorer", "A Hugging Face text classifier.", metavar="NAME")
    ] = None
    label: Annotated[str | None, option("Scorer", "Its label that is the trait.")] = None

    def scorer(self) -> Any:
        if self.classifier is None and self.label is not None:
            raise InputError("--label goes with --classifier: add it.")
        if self.classifier is None:
            return None if self.scorer_function is None else _function(self.scorer_function)
        if self.scorer_function is not None:
            raise InputError("Give either --scorer or --classifier, not both.")
        from frontend_torch.classifier import Classifier

        return Classifier(self.classifier, self.label)


def _function(name: str) -> Any:
    """`file.py:function` or `module:function`. A file alone stands for its function `score`."""
    place, _, function = (f"{name}:score" if name.endswith(".py") else name).rpartition(":")
    fix = "write it as FILE.py:FUNCTION or MODULE:FUNCTION"
    try:
        found = runpy.run_path(place) if place.endswith(".py") else vars(import_module(place))
    except (ImportError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot load the scorer {name} ({error}): {fix}.") from error
    if not callable(found.get(function)):
        raise InputError(f"{place} has no function called {function}: {fix}.")
    return found[function]
