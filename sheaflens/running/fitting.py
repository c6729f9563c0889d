"""Read paraphrases, and fit a decomposition."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set

import jax
import numpy as np

from core_jax.sheaf.fit import Choice, fit_each
from core_jax.stats.splits import clusters_of
from frontend_torch import Model, Pooling
from sheaflens.data import text_key, without_repeats
from sheaflens.errors import InputError
from sheaflens.objects.decomposition import Decomposition, located
from sheaflens.running.activations import capture
from sheaflens.settings import Settings

Group = tuple[str, ...]


def decompose(
    model: Model,
    pairs: Iterable[Sequence[str]],
    layer: int | None = None,
    k: int | None = None,
    m: int | None = None,
    *,
    restriction: str | None = None,
    protocol: str = "default",
    pooling: Pooling = "mean",
    negatives: Iterable[Sequence[str]] | None = None,
    seed: int = 0,
) -> Decomposition:
    """Fit H⁰ and H¹ on all the paraphrases given.

    Repeats, reversed repeats and pairs of one text are left out, and a warning counts them.

    Args:
        model: What `load_model` returns.
        pairs: Pairs of texts, or groups of two or more paraphrases.
        layer: The residual stream after this many blocks. Default: two thirds of the way up.
        k: How many principal axes the map keeps. Default: min(128, 2N/3) for N pairs.
        m: The size of H⁰ and of H¹. Default: min(20, k/4).
        restriction: The map. Default: "ridge", or "pca" under the paper's protocol.
        protocol: "default", or "paper" for the published one.
        pooling: "mean" or "last".
        negatives: Non-paraphrases, for the contrastive map. Default: those that `read_pairs` found.
        seed: Seeds the learned map.

    Returns:
        A decomposition that knows its model and layer.

    Example:
        >>> decompose(model, read_pairs(), layer=8).h0.shape
        (768, 20)
    """
    settings = Settings(layer, k, m, restriction, protocol, pooling, seed=seed)
    layer = model.layer(settings.layer)
    if negatives is None:
        negatives = getattr(pairs, "negatives", ())
    others = as_groups(negatives if settings.map == "contrastive" else (), most=2)
    groups, left_out = without_repeats(as_groups(pairs))
    if any(len(group) > 2 for group in groups):
        inner = [without_repeats(group) for group in groups]
        groups = [tuple(texts) for texts, _ in inner]
        left_out += Counter({"repeated within a group": sum(n.total() for _, n in inner)})
    try:
        choice = Choice(settings.map, *settings.dimensions(differences(groups), model.width))
    except InputError as error:
        cause = f"After leaving out {counted(left_out)}, " if left_out else ""
        raise InputError(f"{cause}{error}") from None
    if left_out:
        warnings.warn(f"decompose left out {counted(left_out)}.", stacklevel=2)
    ids = None
    if any(len(group) > 2 for group in groups):
        if len(groups) < 2:
            raise InputError("One group has nothing to be told apart from: give several.")
        ids = np.repeat(np.arange(len(groups), dtype=np.int32), list(map(len, groups)))
    lists = sides(groups) if ids is None else [[text for group in groups for text in group]]
    lists += sides(without_repeats(others)[0])
    (*x, c, d), origin = capture(model, lists, [layer], protocol, pooling)[layer]
    apart = c - d if len(c) else None
    (fitted,) = fit_each(tuple(x), ids, [choice], apart, jax.random.key(settings.seed))
    return located(fitted, origin, tuple(x), groups=ids, negatives=apart)


def as_groups(given: Iterable[Sequence[str]], most: int | None = None) -> list[Group]:
    """Tuples of two to `most` texts, or a refusal that says what is wrong."""
    wanted = "a list of (text, text) pairs" + (
        ", such as read_pairs returns" if most == 2 else ", or of groups of two or more paraphrases"
    )

    def listed(value: object) -> bool:
        return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)

    if not listed(given) or not all(map(listed, items := list(given))):
        raise InputError(f"Give {wanted}.")
    groups = [tuple(item) for item in items]
    if len(groups) == 2 and len(groups[0]) > 2:
        raise InputError(f"These are two lists of texts: give {wanted}, as list(zip(a, b)) does.")
    for number, group in enumerate(groups, 1):
        if not 2 <= len(group) <= (most or len(group)):
            raise InputError(f"Item {number} has {len(group)} texts: give {wanted}.")
        if not all(isinstance(text, str) and text.strip() for text in group):
            raise InputError(f"Item {number} holds an empty text, or no text: give {wanted}.")
    return groups


def sentences(groups: Iterable[Sequence[str]]) -> list[Group]:
    """The groups' texts, in the form in which two spellings of one sentence are equal."""
    return [tuple(map(text_key, group)) for group in groups]


def differences(groups: Iterable[Sequence[str]]) -> int:
    """How many independent differences there are: after a ~ b and b ~ c, a ~ c adds none."""
    keys = sentences(groups)
    return len({key for group in keys for key in group}) - len(set(clusters_of(keys).tolist()))


def counted(causes: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {cause}" for cause, count in causes.items())


def sides(pairs: Sequence[Sequence[str]]) -> list[list[str]]:
    return [[pair[0] for pair in pairs], [pair[1] for pair in pairs]]
