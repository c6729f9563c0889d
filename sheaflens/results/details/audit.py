"""What an audit's report draws."""

from dataclasses import dataclass

from sheaflens.results.figure import Figure


@dataclass(frozen=True)
class Setup:
    """What was tested. `found_by` is empty for a direction that the user brought."""

    direction: str
    found_by: str
    rank: int
    site: str
    position: str
    edit: str  # "interchange" or "ablation"
    metric: str
    units: str  # what the intervals resample
    n_fit: int
    n_choose: int
    n_test: int


@dataclass(frozen=True)
class Outlier:
    """A prompt that the edit moves the wrong way."""

    text: str
    twin: str
    clean: float
    edited: float


@dataclass(frozen=True)
class Effects:
    """Each test prompt's metric, and the prompts that go furthest the wrong way."""

    clean: tuple[float, ...]
    edited: tuple[float, ...]
    wrong_way: tuple[Outlier, ...]


@dataclass(frozen=True)
class Doses:
    """The change in the metric for each dose. `toward` says which way a positive dose points."""

    doses: tuple[float, ...]
    changes: tuple[Figure, ...]
    toward: str


@dataclass(frozen=True)
class LayerMap:
    """Shares of the behaviour, by site and then by position."""

    sites: tuple[str, ...]
    positions: tuple[str, ...]
    whole: tuple[tuple[float, ...], ...]
    direction: tuple[tuple[float, ...], ...] | None
    n_prompts: int


@dataclass(frozen=True)
class LayerSearch:
    """Each site's share on the prompts that chose among them."""

    sites: tuple[str, ...]
    shares: tuple[float, ...]
    chosen: str


@dataclass(frozen=True)
class Feature:
    """`p` is the largest over the nulls that it met, each corrected for the number of features."""

    name: str
    share: Figure
    p: float | None
    outcome: str


@dataclass(frozen=True)
class Features:
    rows: tuple[Feature, ...]
    total: int
    tested: int
