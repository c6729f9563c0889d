"""Options that several commands share. A command takes a whole group as one argument."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from datetime import datetime
from functools import wraps
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from typer import Argument, Option

from sheaflens.cli import finishing
from sheaflens.errors import InputError
from sheaflens.outputs import check_free
from sheaflens.settings import Settings

if TYPE_CHECKING:
    from frontend_torch import Model
    from sheaflens.data import Pairs, Styles
    from sheaflens.results.result import Result

T = TypeVar("T")


def option(panel: str, text: str, *flags: str, metavar: str | None = None) -> Any:
    return Option(*flags, help=text, rich_help_panel=panel, metavar=metavar, show_default=False)


Columns = Annotated[
    str | None, option("Pairs", "Its columns, by name or position.", metavar="A,B[,LABEL]")
]
Threshold = Annotated[float | None, option("Pairs", "The least score of a paraphrase.")]
Positive = Annotated[
    str | None, option("Pairs", "The labels that mark a paraphrase.", metavar="VALUE,...")
]
Encoding = Annotated[
    str | None, Option(help="That of any input file which is not Unicode.", metavar="NAME")
]
EffectOption = Annotated[
    Literal["within_kl", "kl", "mean_kl", "l2"] | None,
    Option(help="Where an edit's effect is read. Default: within the text; kl is at its end."),
]
RENAMES = "NAME=COLUMN,..."
FactColumns = Annotated[
    str | None, Option(help="The facts' columns, as in text=sentence.", metavar=RENAMES)
]


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[str, Argument(help="A hub name or folder, of a model or an adapter.")] = (
        "openai-community/gpt2"
    )
    quantize: Annotated[Literal["nf4", "int8"] | None, option("Model", "Load in 4 or 8 bits.")] = (
        None
    )
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"] | None,
        option("Model", "Default: float32 on a CPU, and as saved on a GPU."),
    ] = None
    device_map: Annotated[str | None, option("Model", "Such as cpu, cuda:0 or auto.")] = None
    revision: Annotated[str | None, option("Model", "A branch, tag or commit on the hub.")] = None
    blocks: Annotated[str | None, option("Model", "Path of the blocks, if not found.")] = None
    token_budget: Annotated[int | None, option("Model", "Most tokens in a batch.")] = None
    untrained: Annotated[
        bool, option("Model", "Use fresh weights, to see what needs no training.", "--untrained")
    ] = False
    untrained_seed: Annotated[int, option("Model", "Seeds those weights. Default: 0.")] = 0

    def load(
        self, layer: int | None = None, layers: list[int] | Literal["all"] | None = None
    ) -> Model:
        """Load the model, after checking --layer and --layers against its config."""
        from frontend_torch.loading.load import check_layers, load_model

        asked = [] if layer is None else [layer]
        if isinstance(layers, list):
            asked += layers
        if asked:
            check_layers(self.model, asked, revision=self.revision)
        options = asdict(self)
        options["seed"] = options.pop("untrained_seed")
        return load_model(options.pop("model"), **options)


@dataclass(frozen=True)
class PairOptions:
    pairs: Annotated[
        str | None, option("Pairs", "A file, mrpc, paws or qqp. Default: the built-in sample.")
    ] = None
    columns: Columns = None
    threshold: Threshold = None
    positive: Positive = None
    encoding: Encoding = None

    def read(self, settings: Settings | None = None) -> Pairs:
        """Read the pairs, and check that they are enough for `settings`."""
        from sheaflens.data import read_pairs

        options = asdict(self)
        pairs = read_pairs(options.pop("pairs"), **options)
        if settings is not None:
            settings.split_sizes(len(pairs))
        return pairs


@dataclass(frozen=True)
class StyleOptions:
    styles: Annotated[
        Path | None, option("Style", "Target and source texts. Default: formal to casual.")
    ] = None
    style_columns: Annotated[
        str | None,
        option("Style", "Its columns, by name or position.", metavar="TARGET,SOURCE"),
    ] = None
    encoding: Encoding = None

    def read(self) -> Styles:
        from sheaflens.data import read_styles

        return read_styles(self.styles, columns=self.style_columns, encoding=self.encoding)


@dataclass(frozen=True)
class FitOptions:
    layer: Annotated[
        int | None, option("Fit", "0 is the embedding. Default: 2/3 of the way up.")
    ] = None
    k: Annotated[int | None, option("Fit", "Edge dimension. Default: up to 128.")] = None
    m: Annotated[int | None, option("Fit", "Size of H⁰ and of H¹. Default: up to 20.")] = None
    restriction: Annotated[
        str | None,
        option("Fit", "ridge (the default), pca, cca, contrastive, whitened, learned or fisher."),
    ] = None
    protocol: Annotated[
        Literal["default", "paper"], option("Fit", "paper pools attention sinks, as published.")
    ] = "default"
    pooling: Annotated[Literal["mean", "last"], option("Fit", "Default: mean.")] = "mean"
    fit: Annotated[int | None, option("Pairs", "How many to fit on. Default: up to 1,000.")] = None
    held_out: Annotated[
        int | None, option("Pairs", "How many to hold out. Default: a fifth, up to 200.")
    ] = None
    shuffle: Annotated[bool, option("Pairs", "Shuffle before splitting (the default).")] = True
    seed: Annotated[int, option("Fit", "Seeds every random draw. Default: 0.")] = 0

    def settings(self) -> Settings:
        return Settings(**asdict(self))


@dataclass(frozen=True)
class Output:
    out: Annotated[
        Path | None, Option(help="A new or empty folder. Default: runs/COMMAND-DATE-TIME.")
    ] = None

    def __post_init__(self) -> None:
        check_free(self.folder("run"), folder_ok=True)

    def folder(self, study: str) -> Path:
        stem = f"{study}-{datetime.now():%Y%m%d-%H%M%S}"
        names = (Path("runs", stem + (f"-{n}" if n else "")) for n in count())
        return self.out or next(name for name in names if not name.exists())

    def finish(self, result: Result) -> None:
        finishing.finish(result, self.folder(result.study))


def listed(text: str | None, kind: Callable[[str], T], flag: str) -> list[T] | None:
    """A comma-separated option as a list."""
    try:
        return None if text is None else [kind(part.strip()) for part in text.split(",")]
    except ValueError:
        takes = "all, or numbers" if flag == "--layers" else "numbers"
        raise InputError(f"{flag} takes {takes} separated by commas, not {text!r}.") from None


def layer_list(text: str | None) -> list[int] | Literal["all"] | None:
    return "all" if text == "all" else listed(text, int, "--layers")


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each dataclass argument's fields, and hand the command the dataclass.

    Fields and arguments of one name are one option, which each of them gets.
    """
    declared = inspect.signature(command, eval_str=True).parameters.values()
    groups = {p.name: p.annotation for p in declared if is_dataclass(p.annotation)}
    fields = {n: inspect.signature(g, eval_str=True).parameters for n, g in groups.items()}  # type: ignore[arg-type]

    @wraps(command)
    def expanded(**values: Any) -> None:
        built = {n: groups[n](**{f: values[f] for f in fields[n]}) for n in groups}  # type: ignore[operator]
        command(**built, **{p.name: values[p.name] for p in declared if p.name not in groups})

    flat = [q for p in declared for q in (fields[p.name].values() if p.name in groups else [p])]
    flat = list({p.name: p for p in flat}.values())
    expanded.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    expanded.__annotations__ = {p.name: p.annotation for p in flat}
    return expanded
