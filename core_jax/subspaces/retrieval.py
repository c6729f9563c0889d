"""Retrieve a fact from one of its expressions, by cosine to each fact's centroid."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from core_jax.numerics import kernel, unit
from core_jax.subspaces.words import tfidf, unit_rows

QUERIES_AT_ONCE = 1024
TIE = 1e-6  # equal cosines can differ by this much in float32


class Lookup(NamedTuple):
    """Rows of the embedded texts that form centroids, and rows that are queries."""

    members: Int[Array, " members"]
    member_facts: Int[Array, " members"]
    queries: Int[Array, " queries"]
    query_facts: Int[Array, " queries"]
    relations: Int[Array, " facts"]


@kernel()
def retrieve(embedded: Float[Array, "texts m"], lookup: Lookup) -> Float[Array, "queries 2"]:
    """Each query's top-1 hit among all facts (easy), and among those of its relation (hard)."""
    sums = jax.ops.segment_sum(embedded[lookup.members], lookup.member_facts, len(lookup.relations))
    centroids = unit(sums)

    def one(query: tuple[Float[Array, " m"], Int[Array, ""]]) -> Float[Array, " 2"]:
        return _hits(centroids @ unit(query[0]), query[1], lookup.relations)

    return jax.lax.map(
        one, (embedded[lookup.queries], lookup.query_facts), batch_size=QUERIES_AT_ONCE
    )


@kernel()
def retrieve_in(
    x: Float[Array, "texts d"], bases: Float[Array, "spaces d m"], lookup: Lookup
) -> Float[Array, "spaces queries 2"]:
    """The hits in each of several subspaces, one at a time to save memory."""
    return jax.lax.map(lambda basis: retrieve(x @ basis, lookup), bases)


def retrieve_tfidf(counts: sparse.csr_array, lookup: Lookup) -> Float[Array, "queries 2"]:
    """The same from word counts, with smoothed inverse document frequencies and unit rows."""
    members, member_facts, queries, query_facts, relations = jax.device_get(lookup)
    weighted = tfidf(counts)
    shape = (len(relations), counts.shape[0])
    centroids = unit_rows(
        sparse.csr_array((np.ones(len(members)), (member_facts, members)), shape) @ weighted
    )
    hits = []
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        block = slice(start, start + QUERIES_AT_ONCE)
        cosines = (weighted[queries[block]] @ centroids.T).toarray().astype(np.float32)
        hits.append(_block_hits(cosines, query_facts[block], relations))
    return jnp.concatenate(hits)


@kernel()
def chance_hits(lookup: Lookup) -> Float[Array, "queries 2"]:
    """What guessing gives."""
    return retrieve(jnp.zeros((len(lookup.members) + len(lookup.queries), 1)), lookup)


def _hits(
    cosines: Float[Array, " facts"], fact: Int[Array, ""], relations: Int[Array, " facts"]
) -> Float[Array, " 2"]:
    """A tie among t facts counts 1/t, so the order of the facts cannot matter."""
    rivals: Bool[Array, "2 facts"] = jnp.stack([relations >= 0, relations == relations[fact]])
    beaten = (rivals & (cosines > cosines[fact] + TIE)).any(1)
    return jnp.where(beaten, 0, 1 / (rivals & (cosines >= cosines[fact] - TIE)).sum(1))


_block_hits = kernel()(jax.vmap(_hits, in_axes=(0, 0, None)))
