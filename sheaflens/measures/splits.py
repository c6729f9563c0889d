"""Choose the pairs to fit on and the pairs to test on, with no sentence on both sides."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from core_jax.stats.splits import Clusters, clusters_of, deal, first_of_each
from frontend_torch import Model, tokenize
from sheaflens.data import read_pairs
from sheaflens.data.repeats import repeat_causes
from sheaflens.errors import InputError
from sheaflens.measures.assembly import used
from sheaflens.protocols import get_protocol
from sheaflens.results.part import Part
from sheaflens.running.fitting import Group, as_groups, counted, differences, sentences
from sheaflens.settings import FEWEST_HELD_OUT, FEWEST_PAIRS, USUAL_HELD_OUT, Settings, Split

Pair = Sequence[str]

TOO_LONG = "too long for the model"
FEWEST_CLUSTERS = 10  # two for each fold


@dataclass(frozen=True)
class PairSplit:
    """`rows` are the same four parts, as indices into the pairs and non-paraphrases given."""

    fitted: list[Pair]
    held_out: list[Pair]
    fitted_negatives: list[Pair]
    held_out_negatives: list[Pair]
    k: int
    m: int
    rows: Split = field(default_factory=lambda: Split([], [], [], []))
    words: bool = True  # False if the "texts" are only names for a user's vectors
    account: Part = field(default_factory=Part, compare=False)

    @cached_property
    def held_out_clusters(self) -> Clusters:
        """Equal for held-out pairs that are linked by shared sentences."""
        return clusters_of(sentences(self.held_out))

    def test_texts(self, count: int | None, default: int = 50) -> list[str]:
        """First sentences of unrelated held-out pairs: `count` of them, or up to `default`."""
        rows = first_of_each(self.held_out_clusters)
        if count is not None and not 0 <= count <= len(rows):
            raise InputError(
                f"Only {len(rows)} pairs are held out that share no sentence: ask for no more "
                "texts than that, or raise held_out (--held-out)."
            )
        return [self.held_out[row][0] for row in rows[: default if count is None else count]]

    def part(self) -> Part:
        sizes = {"k": self.k, "m": self.m, "fit": len(self.fitted), "held_out": len(self.held_out)}
        return Part.join(self.account, Part(settings=sizes))


def split_pairs(
    model: Model,
    pairs: Iterable[Pair] | None,
    settings: Settings,
    *,
    contrastive: bool = False,
    reserved: Iterable[str] = (),
) -> PairSplit:
    """Split the pairs that the model can read. Those with a `reserved` text are left out too."""
    pairs = listed_pairs(pairs)
    texts = (text for part in (pairs, getattr(pairs, "negatives", ())) for p in part for text in p)
    unusable = {TOO_LONG: too_long(model, texts, settings), "that are also tested": set(reserved)}
    return choose_pairs(pairs, settings, model.width, contrastive=contrastive, unusable=unusable)


def choose_pairs(
    pairs: Iterable[Pair] | None,
    settings: Settings,
    width: int | None = None,
    *,
    contrastive: bool = False,
    words: bool = True,
    unusable: Mapping[str, Collection[str]] | None = None,
) -> PairSplit:
    """The split, with no model. `unusable` maps a cause to the texts that it rules out."""
    pairs = listed_pairs(pairs)
    negatives = getattr(pairs, "negatives", ())
    (kept, left_out), (others, dropped) = (usable_rows(x, unusable) for x in (pairs, negatives))
    try:
        found = split_rows(settings, [pairs[i] for i in kept], [negatives[i] for i in others])
    except InputError as error:
        raise InputError(f"{error}{left_out_note('pairs', left_out, ' ')}") from None
    rows = Split(*([(kept, others)[i // 2][row] for row in part] for i, part in enumerate(found)))
    if not (contrastive or settings.map == "contrastive"):
        rows = rows._replace(fitted_negatives=[])
    fitted, held_out = ([pairs[i] for i in part] for part in rows[:2])
    trained, tested = ([negatives[i] for i in part] for part in rows[2:])
    k, m = settings.dimensions(differences(fitted), width)
    notes = [
        left_out_note("pairs", left_out),
        left_out_note("labelled non-paraphrases", dropped),
        f"Of {len(kept):,} pairs, {order_note(settings)}, {len(fitted):,} were fitted with k = {k} "
        f"and m = {m}, and {len(held_out):,} that share no sentence with them were held out.",
    ]
    account = Part.join(used("pairs", pairs), Part(notes=list(filter(None, notes))))
    return PairSplit(fitted, held_out, trained, tested, k, m, rows, words, account)


def split_rows(settings: Settings, pairs: Sequence[Pair], negatives: Sequence[Pair] = ()) -> Split:
    """Indices of pairs that hold no repeats. Nothing tested shares a sentence with the fit."""
    keys, sizes = sentences(pairs), settings.split_sizes(len(pairs))
    order, clusters = np.array(settings.ordered(range(len(pairs)))), clusters_of(keys)
    fitted, held_out = order[: sizes[0]], order[~np.isin(clusters, clusters[: sizes[0]])]
    # Asked for the first N in file order, fit just those, even if a later pair is linked to them.
    if settings.shuffle or len(held_out) < (FEWEST_HELD_OUT if settings.fit else sizes[1]):
        fitted, held_out = deal(order, clusters, sizes)
        if 2 * len(held_out) < sizes[1]:  # one cluster is too large for the fit, and used them up
            held_out, fitted = deal(order, clusters, sizes[::-1])
    rows = Split(fitted.tolist(), held_out[: sizes[1]].tolist(), [], [])
    _check_apart([keys[i] for i in rows.fitted], [keys[i] for i in rows.held_out], settings)
    return _with_negatives(rows, keys, sentences(negatives), settings)


def listed_pairs(pairs: Iterable[Pair] | None) -> Sequence[Pair]:
    """What a reader gave, or else a checked list. None is the built-in sample."""
    if pairs is None:
        return read_pairs()
    return pairs if hasattr(pairs, "source") else as_groups(pairs, most=2)  # type: ignore[return-value]


def usable_rows(
    groups: Sequence[Sequence[str]], unusable: Mapping[str, Collection[str]] | None = None
) -> tuple[list[int], Counter[str]]:
    """The rows that add evidence and can be read, and how many others there are for each cause."""
    causes = list(repeat_causes(groups))
    for cause, texts in (unusable or {}).items():
        if ruled_out := set(sentences([list(texts)])[0]):
            clear = map(ruled_out.isdisjoint, sentences(groups))
            causes = [old or (None if ok else cause) for old, ok in zip(causes, clear, strict=True)]
    return [i for i, cause in enumerate(causes) if not cause], Counter(filter(None, causes))


def too_long(model: Model, texts: Iterable[str], settings: Settings) -> set[str]:
    """Found among all the texts, so that what a study can read does not depend on its seed."""
    found, add_bos = set(), get_protocol(settings.protocol).add_bos
    for text in set(texts):
        # A token takes at least a byte, and the margin is for special tokens and normal forms.
        if model.context is not None and 2 * len(text.encode(errors="replace")) + 8 > model.context:
            try:
                tokenize(model, [text], add_bos=add_bos)
            except ValueError:
                found.add(text)
    return found


def left_out_note(kind: str, causes: Counter[str], before: str = "") -> str:
    return f"{before}Of the {kind} given, these were left out: {counted(causes)}." if causes else ""


def order_note(settings: Settings) -> str:
    return f"shuffled with seed {settings.seed}" if settings.shuffle else "in file order"


def _check_apart(fitted: list[Group], held_out: list[Group], settings: Settings) -> None:
    separate = [len(first_of_each(clusters_of(part))) for part in (fitted, held_out)]
    enough = len(fitted) >= (settings.fit or FEWEST_PAIRS - FEWEST_HELD_OUT)
    if not enough or len(held_out) < FEWEST_HELD_OUT or min(separate) < 2:
        raise InputError(
            "So many pairs are linked by shared sentences that they cannot be split into a fitted "
            "and a held-out part: give more pairs of different sentences, or lower fit (--fit)."
        )
    if sum(separate) < FEWEST_CLUSTERS:
        raise InputError(
            f"Shared sentences link the pairs into only {sum(separate)} separate sets, and a study "
            f"needs {FEWEST_CLUSTERS}: give more pairs of different sentences."
        )


def _with_negatives(
    rows: Split, pairs: list[Group], negatives: list[Group], settings: Settings
) -> Split:
    def apart(order: Iterable[int], *parts: Iterable[Group]) -> list[int]:
        known = {sentence for part in parts for pair in part for sentence in pair}
        return [i for i in order if known.isdisjoint(negatives[i])]

    order = settings.ordered(range(len(negatives)))
    count = min(settings.held_out or USUAL_HELD_OUT, len(negatives) // 2)
    tested = apart(order, (pairs[i] for i in rows.fitted))[:count]
    trained = apart(order, (pairs[i] for i in rows.held_out), (negatives[i] for i in tested))
    return rows._replace(fitted_negatives=trained[: len(rows.fitted)], held_out_negatives=tested)
