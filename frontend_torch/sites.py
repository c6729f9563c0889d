"""The one address of a place in a model. Token positions are given apart from it."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass
from typing import Literal, cast, get_args

Kind = Literal["residual", "heads", "head", "head_write", "attention", "neurons", "mlp"]

_NAME = re.compile(r"([a-z_]+)[. ]?(\d{1,5})(?:\.(\d{1,5}))?")


@dataclass(frozen=True)
class Site:
    """A place in a model. Make one with a constructor, such as `Site.residual(8)`.

    `block` counts from zero, and is the first block that must run to read or edit the site. So the
    stream after 8 blocks, which is layer 8, has `block` 8. `index` is a head's number.
    """

    kind: Kind
    block: int
    index: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise ValueError(f"Unknown site {self.kind!r}: use {', '.join(get_args(Kind))}.")
        if (self.index is None) == (self.kind in ("head", "head_write")):
            raise ValueError("Only a head has two numbers: write head.9.6, or mlp.8.")
        for name in ("block", "index")[: 1 if self.index is None else 2]:
            value = getattr(self, name)
            if not hasattr(value, "__index__") or value < 0:
                raise ValueError(f"A site's numbers are whole and count from 0, unlike {value!r}.")
            object.__setattr__(self, name, operator.index(value))

    @classmethod
    def residual(cls, layer: int) -> Site:
        """The residual stream after `layer` blocks. Layer 0 is the embedding."""
        return cls("residual", layer)

    @classmethod
    def head(cls, block: int, index: int) -> Site:
        """One head's output before the block's output projection, as wide as a head."""
        return cls("head", block, index)

    @classmethod
    def head_write(cls, block: int, index: int) -> Site:
        """One head's output after that projection, as wide as the stream."""
        return cls("head_write", block, index)

    @classmethod
    def heads(cls, block: int) -> Site:
        """The outputs of all the block's heads, side by side."""
        return cls("heads", block)

    @classmethod
    def attention(cls, block: int) -> Site:
        """What the block's attention adds to the stream."""
        return cls("attention", block)

    @classmethod
    def neurons(cls, block: int) -> Site:
        """The MLP's hidden units, after the activation function and any gate."""
        return cls("neurons", block)

    @classmethod
    def mlp(cls, block: int) -> Site:
        """What the block's MLP adds to the stream."""
        return cls("mlp", block)

    @classmethod
    def parse(cls, name: str) -> Site:
        """The site that `str` spells, such as "residual.8" or "head.9.6"."""
        if not (match := _NAME.fullmatch(name.strip().lower())):
            raise ValueError(f"Unknown site {name!r}: write one like residual.8 or head.9.6.")
        return cls(cast(Kind, match[1]), int(match[2]), int(match[3]) if match[3] else None)

    def __str__(self) -> str:
        return f"{self.kind}.{self.block}" + ("" if self.index is None else f".{self.index}")

    def __repr__(self) -> str:
        return f"Site.{self.kind}({self.block}{'' if self.index is None else f', {self.index}'})"

    @property
    def words(self) -> str:
        """The site as a part of a sentence."""
        return {
            "residual": f"layer {self.block}",
            "heads": f"the heads of block {self.block}",
            "head": f"head {self.block}.{self.index}",
            "head_write": f"the write of head {self.block}.{self.index}",
            "attention": f"the attention of block {self.block}",
            "neurons": f"the neurons of block {self.block}",
            "mlp": f"the MLP of block {self.block}",
        }[self.kind]

    @property
    def stage(self) -> tuple[int, int]:
        """Sorts sites in the order in which a pass reaches them."""
        return self.block, get_args(Kind).index(self.kind)
