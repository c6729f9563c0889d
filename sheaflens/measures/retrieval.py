"""Retrieve held-out facts in H⁰, in its baselines, and in refits on scrambled pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

import core_jax
from core_jax.sheaf.refits import scrambled_readouts
from core_jax.stats.scrambles import sign_flips
from core_jax.subspaces import retrieval
from core_jax.subspaces.leace import Eraser, fit_leace, pair_distances
from sheaflens.measures.facts import FactRows
from sheaflens.measures.grid import p_figures, scrambled_test
from sheaflens.measures.pairs import Vectors
from sheaflens.measures.words import against_words, word_counts
from sheaflens.objects.decomposition import Decomposition
from sheaflens.results.answer import FEWEST_DRAWS, LARGE_RATIO, Answer, judge
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part

RANDOM_SUBSPACES = 20
LEVELS = ("easy", "hard")

Hits = Float[np.ndarray, "queries levels"]


@dataclass(frozen=True)
class Erasure:
    """LEACE's eraser, and in words the label that it was fitted on."""

    eraser: Eraser
    label: str


@dataclass(frozen=True)
class Retrieval:
    """`hits` and `accuracy` are by space. The latter has no level that no query could be given."""

    hits: Mapping[str, Hits]
    accuracy: Mapping[tuple[str, str], core_jax.Interval]
    chance: Mapping[str, float]
    scrambled: Float[np.ndarray, "orders levels"] | None  # accuracy; the true pairing is first
    over_words: Float[np.ndarray, " draws"]
    restriction: str
    leace_label: str

    def part(self) -> Part:
        figures = {
            f"retrieval.{name}.{level}": Figure.of(
                self.accuracy.get((name, level)), self.chance.get(level)
            )
            for level in LEVELS
            for name in self.hits
        }
        accuracy, answers = float(self.hits["h0"][:, 0].mean()), {}
        if self.scrambled is not None:
            answers["retrieval"] = self._answer(accuracy, self.scrambled[:, 0])
            for level, draws in zip(self.chance, self.scrambled[1:].T, strict=False):
                spread = core_jax.Interval(draws.mean(), draws.min(), draws.max())
                figure = Figure.of(spread, self.chance[level], "range")
                figures[f"retrieval.scrambled.{level}"] = figure
        question = "Does H⁰ find facts better than their shared words do?"
        answers["retrieval.words"] = against_words(
            question, "finds the right fact", accuracy, self.over_words
        )
        settings = {"leace_label": self.leace_label}
        return Part(figures | p_figures(answers), answers, settings=settings)

    def _answer(self, accuracy: float, drawn: Float[np.ndarray, " orders"]) -> Answer:
        tested, null = drawn[0], drawn[1:].mean()
        size = f"It finds the right fact for {accuracy:.1%} of queries"
        if self.restriction == "learned":
            size += f"; the whitened map that it is trained from is tested, and finds {tested:.1%}"
        return judge(
            "Does fitting on paraphrases give an H⁰ that finds held-out facts?",
            [scrambled_test(drawn)],
            size=f"{size}, against {null:.1%} for fits on scrambled pairs.",
            large=tested >= LARGE_RATIO * null or 1 - null >= LARGE_RATIO * (1 - tested),
        )


def paraphrase_erasure(
    labelled: tuple[Vectors, Vectors] | None, x: Float[Array, "n d"], training: FactRows
) -> Erasure:
    """LEACE on paraphrase against non-paraphrase.

    Labelled pairs give each sentence its pair's label. Otherwise a case is the coordinate-wise
    distance |a − b| between two expressions of one fact, or of two facts.
    """
    if labelled is not None and len(labelled[1][0]):
        yes, no = map(jnp.concatenate, labelled)
        label = "sentences of labelled paraphrases and non-paraphrases"
    else:
        a, b = training.sample().edges()
        yes, no = (pair_distances(x, a, rows) for rows in (b, np.roll(b, len(b) // 2)))
        label = "distances within a fact and between facts"
    eraser = fit_leace(jnp.concatenate([yes, no]), np.arange(len(yes) + len(no)) < len(yes))
    return Erasure(replace(eraser, mean=x[training.rows].mean(0)), label)


def retrieve_facts(
    dec: Decomposition, erasure: Erasure, x: Float[Array, "n d"], test: FactRows, seed: int
) -> Retrieval:
    """Score each space on the `test` facts, whose texts are rows of `x`."""
    lookup, texts, key = test.lookup(seed), x[test.rows], jax.random.key(seed)
    centred, eraser = texts - dec.center, erasure.eraser

    def found(embedded: Array) -> Hits:
        return np.asarray(retrieval.retrieve(embedded, lookup))

    def found_in(bases: Array) -> Float[np.ndarray, "spaces queries levels"]:
        return np.asarray(retrieval.retrieve_in(centred, bases, lookup))

    random = core_jax.random_subspaces(key, RANDOM_SUBSPACES, x.shape[1], dec.m)
    hits = {
        "h0": found(dec.core.embed(texts, center=dec.origin.rules.center)),
        "full": found(centred),
        "leace": found(eraser.kept(texts) - dec.center),
        "leace_erased": found(eraser.erased(texts)),
        "h1": found_in(dec.h1[None])[0],
        "pca": found_in(dec.axes[None, :, : dec.m])[0],
        "random": found_in(random).mean(0),
        "tfidf": np.asarray(retrieval.retrieve_tfidf(word_counts(test.texts), lookup)),
    }
    facts, relations = np.asarray(lookup.query_facts), np.asarray(lookup.relations)
    # A fact that is alone in its relation has no rival, and would be a free hit.
    asked = [facts >= 0, np.bincount(relations)[relations[facts]] > 1]
    guessed, clusters = np.asarray(retrieval.chance_hits(lookup)), test.clusters[facts]
    scrambled = None
    if dec.scores is not None:
        groups = None if dec.groups is None else np.asarray(dec.groups)
        data = (dec.core, dec.scores, key, FEWEST_DRAWS, groups, dec.negative)
        scrambled = _means(found_in(scrambled_readouts(*data)), asked)
    return Retrieval(
        hits,
        _intervals(hits, asked, clusters, key),
        dict(zip(LEVELS, _means(guessed, asked).tolist(), strict=False)),
        scrambled,
        sign_flips(hits["h0"][:, 0] - hits["tfidf"][:, 0], clusters, key),
        dec.restriction,
        erasure.label,
    )


def _means(hits: np.ndarray, asked: Sequence[Bool[np.ndarray, " queries"]]) -> np.ndarray:
    levels = [hits[..., rows, level].mean(-1) for level, rows in enumerate(asked) if rows.any()]
    return np.stack(levels, axis=-1)


def _intervals(
    hits: Mapping[str, Hits],
    asked: Sequence[Bool[np.ndarray, " queries"]],
    clusters: np.ndarray,
    key: PRNGKeyArray,
) -> dict[tuple[str, str], core_jax.Interval]:
    """Resample facts, since a fact's queries succeed and fail together."""
    table = np.stack(list(hits.values()), axis=1)
    accuracy: dict[tuple[str, str], core_jax.Interval] = {}
    for column, (level, rows) in enumerate(zip(LEVELS, asked, strict=True)):
        if len(np.unique(clusters[rows])) > 1:
            found = core_jax.bootstrap_mean(
                table[rows, :, column], key=key, clusters=clusters[rows]
            )
            accuracy |= {(name, level): jax.device_get(found)[i] for i, name in enumerate(hits)}
    return accuracy
