"""Plant a weak effect by scrambling only some of the cases."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

import sheaflens as sl
from bench.calibration import Rate


def partly_scrambled(rng: np.random.Generator, n: int, kept: float) -> np.ndarray:
    """An order of n cases in which the share `kept` stay where they are."""
    order, moved = np.arange(n), rng.permutation(n)[round(kept * n) :]
    order[moved] = rng.permutation(order[moved])
    return order


def by_share(
    answers: Callable[[float], Mapping[str, sl.Answer]],
    shares: Sequence[float],
    count: int,
    of: str,
) -> Iterator[Rate]:
    """`count` trials with every case scrambled, and a quarter as many with each share kept."""
    for kept in (0, *shares):
        found = [answers(kept) for _ in range(max(1, count // 4) if kept else count)]
        case = f"{kept:.0%} of the {of} are true" if kept else f"scrambled {of}"
        for name in found[0]:
            yield Rate.of(name, case, (one[name] for one in found), null=not kept)
