"""Split the pairs, read them once, and fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

import core_jax
from frontend_torch import Model, tokenize
from sheaflens.data import read_pairs
from sheaflens.errors import InputError
from sheaflens.measures.findings import Findings
from sheaflens.objects.decomposition import Decomposition, located
from sheaflens.objects.origin import Origin
from sheaflens.protocols import get_protocol
from sheaflens.running.activations import capture
from sheaflens.running.fitting import sides
from sheaflens.settings import Settings

Pair = Sequence[str]
Vectors = tuple[Float[Array, "pairs d"], Float[Array, "pairs d"]]


@dataclass(frozen=True)
class PairSplit:
    fitted: list[Pair]
    held_out: list[Pair]
    fitted_negatives: list[Pair]
    held_out_negatives: list[Pair]
    k: int
    m: int

    def test_texts(self, count: int | None, default: int = 50) -> list[str]:
        """First sentences of held-out pairs: `count` of them, or up to `default`."""
        if count is not None and not 0 <= count <= len(self.held_out):
            raise InputError(
                f"Only {len(self.held_out)} pairs are held out: ask for no more texts than that."
            )
        return [pair[0] for pair in self.held_out[: default if count is None else count]]


@dataclass(frozen=True)
class PairVectors:
    """A split at one layer. Parts that were not read have no rows."""

    fitted: Vectors
    held_out: Vectors
    held_out_negatives: Vectors
    negatives: Float[Array, "others d"] | None  # differences, for the contrastive map

    def everything(self) -> Vectors:
        """The fitted pairs, then the held-out ones."""
        a, b = (jnp.concatenate(side) for side in zip(self.fitted, self.held_out, strict=True))
        return a, b

    def solve(self, k: int, m: int, restriction: str, seed: int) -> core_jax.Decomposition:
        key, (a, b) = jax.random.key(seed), self.fitted
        return core_jax.fit_sheaf(a, b, k, m, restriction, negatives=self.negatives, key=key)


@dataclass(frozen=True)
class ModelVectors(PairVectors):
    origin: Origin

    def fit(self, k: int, m: int, restriction: str, seed: int) -> Decomposition:
        return located(self.solve(k, m, restriction, seed), self.origin)


def check_pairs(pairs: Sequence[Pair]) -> None:
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise InputError("Give a list of (text, text) pairs, such as read_pairs returns.")


def split_pairs(
    findings: Findings,
    pairs: Sequence[Pair] | None,
    settings: Settings,
    *,
    contrastive: bool = False,
) -> PairSplit:
    """Choose the pairs, refuse any text that the model cannot read, and report the choice."""
    pairs = read_pairs() if pairs is None else pairs
    check_pairs(pairs)
    negatives = getattr(pairs, "negatives", ())
    split = settings.split(len(pairs), len(negatives))
    fitted, held_out = ([pairs[i] for i in part] for part in split[:2])
    trained, tested = ([negatives[i] for i in part] for part in split[2:])
    if not (contrastive or settings.restriction == "contrastive"):
        trained = []
    n_fitted, n_held_out = len(fitted), len(held_out)
    k, m = settings.dimensions(n_fitted, findings.model.width)
    texts = [text for pair in (*fitted, *held_out, *tested, *trained) for text in pair]
    tokenize(findings.model, texts, add_bos=get_protocol(settings.protocol).add_bos)

    findings.used("pairs", pairs)
    findings.settings.update(k=k, m=m, fit=n_fitted, held_out=n_held_out)
    order = f"shuffled with seed {settings.seed}" if settings.shuffle else "in file order"
    findings.notes.append(
        f"Of {len(pairs):,} pairs, {order}, {n_fitted:,} were fitted with k = {k} and m = {m}, and "
        f"the next {n_held_out} were held out."
    )
    known = {text for pair in fitted for text in pair}
    if shared := sum(not known.isdisjoint(pair) for pair in held_out):
        findings.notes.append(f"{shared} held-out pairs share a sentence with a fitted pair.")
    return PairSplit(fitted, held_out, trained, tested, k, m)


def read_split(
    model: Model, split: PairSplit, layers: Sequence[int], settings: Settings, *, held_out: bool
) -> dict[int, ModelVectors]:
    """Read the fitted pairs, and the held-out ones if asked, at every layer in one pass."""
    tested = (split.held_out, split.held_out_negatives) if held_out else ([], [])
    lists = [
        side for part in (split.fitted, *tested, split.fitted_negatives) for side in sides(part)
    ]
    captured = capture(model, lists, layers, settings.protocol, settings.pooling)
    return {
        layer: ModelVectors((a, b), (c, d), (e, f), g - h if len(g) else None, origin)
        for layer, ((a, b, c, d, e, f, g, h), origin) in captured.items()
    }
