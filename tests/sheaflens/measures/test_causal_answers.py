import numpy as np
import pytest

from sheaflens.measures.causal.evidence import answer
from sheaflens.results.figure import Figure


@pytest.mark.parametrize(
    ("own", "typical", "outcome"),
    [(1.0, 0.1, "yes"), (1.0, 0.98, "small"), (0.02, -0.5, "small"), (0.3, 0.5, "no")],
)
def test_a_circuit_gets_no_credit_for_what_random_ones_reach_too(own, typical, outcome):
    shares = [own, *np.linspace(typical - 0.01, typical + 0.01, 19)]
    assert answer("necessity", Figure(own), shares).outcome == outcome
