"""Readers for paraphrase pairs, styles and facts: files, public data sets, built-in samples."""

from sheaflens.data.facts import Fact, Facts, read_facts, read_prompts
from sheaflens.data.pairs import Pairs, read_pairs
from sheaflens.data.repeats import text_key, without_repeats
from sheaflens.data.source import Source
from sheaflens.data.styles import Styles, read_styles

__all__ = [
    "Fact",
    "Facts",
    "Pairs",
    "Source",
    "Styles",
    "read_facts",
    "read_pairs",
    "read_prompts",
    "read_styles",
    "text_key",
    "without_repeats",
]
