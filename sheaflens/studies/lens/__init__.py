"""The geometry lens: does a circuit's geometry fit the computation that is claimed for it?"""

from sheaflens.studies.lens.binding import find_induction
from sheaflens.studies.lens.study import lens

__all__ = ["find_induction", "lens"]
