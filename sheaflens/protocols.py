"""The two protocols. They differ in these settings, never in code paths."""

from dataclasses import dataclass

from sheaflens.errors import check_choice


@dataclass(frozen=True)
class Protocol:
    add_bos: bool  # otherwise the tokenizer's own special tokens
    skip_sinks: bool  # in pooling and in edits
    center: bool  # ablate toward the mean and centre before retrieval; otherwise use zero
    pooled_length: bool  # α multiplies the mean pooled norm; otherwise the median token norm
    all_edges: bool  # fit on every pair within a fact; otherwise on (0, 1), (1, 2) and (2, 3)
    restriction: str  # the map, unless one is named


PROTOCOLS = {
    "default": Protocol(
        add_bos=True,
        skip_sinks=True,
        center=True,
        pooled_length=False,
        all_edges=True,
        restriction="ridge",
    ),
    "paper": Protocol(
        add_bos=False,
        skip_sinks=False,
        center=False,
        pooled_length=True,
        all_edges=False,
        restriction="pca",
    ),
}


def get_protocol(name: str) -> Protocol:
    check_choice("protocol", name, PROTOCOLS)
    return PROTOCOLS[name]
