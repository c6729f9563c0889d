"""The name of every stored field, so that a change to a class cannot change a file format unseen.

To store a new field, name it here and give it a default in its class, which older files then take.
To rename one or change its meaning, raise FORMAT_VERSION and add a step to migrations.py.
"""

from collections.abc import Mapping
from typing import Any

from sheaflens.results.plain import plain

FORMAT_VERSION = 2

FIGURE = ("value", "low", "high", "null", "span")
NULL_TEST = ("null", "statistic", "draws", "p", "stopped")
ANSWER = ("question", "outcome", "because", "tests", "minor")
ORIGIN = (
    "layer",
    "width",
    "model",
    "model_type",
    "n_layers",
    "fingerprint",
    "protocol",
    "pooling",
    "token_norm",
    "place",
    "vocabulary",
    "weights",
)
DECOMPOSITION_ARRAYS = (
    "eigenvalues",
    "eigenvectors",
    "h0",
    "h1",
    "axes",
    "transform",
    "within",
    "variances",
    "mean",
    "coordinate_variances",
    "rank",
)
REFIT_ARRAYS = ("scores", "groups", "negative")  # with which a decomposition is refitted
VECTOR = ("alpha", "scale", "method", "seed")


def stored(record: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """The named fields of a record, as strict JSON holds them."""
    return {name: plain(getattr(record, name)) for name in names}


def known(fields: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Those of the named fields that a file holds."""
    return {name: fields[name] for name in names if name in fields}
