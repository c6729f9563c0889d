"""The energies behind the discrimination figures, and the sizes of the folds."""

from dataclasses import dataclass

Energies = dict[str, list[float]]  # a sample for each kind of pair, under its name in the legend


@dataclass(frozen=True)
class FoldDetails:
    """How many pairs and labelled non-paraphrases were tested, and the k of each fold's fit."""

    pairs: int
    k: int
    negatives: int = 0
