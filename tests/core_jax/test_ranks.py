import numpy as np
import pytest

from core_jax import corrected_p, rank_p
from sheaflens.measures.nulls import rank_test
from sheaflens.results.answer import judge


def test_the_rank_counts_draws_at_least_as_large_and_rounding_breaks_no_tie():
    assert rank_p(5.0, np.arange(19) / 10) == 0.05
    assert rank_p(1.0, [0.5, 1 - 1e-7, 2.0]) == 0.75
    assert rank_p(np.nan, [0.0, 1.0]) == rank_p(0.0, [0.0, 0.0]) == rank_p(1.0, [np.nan]) == 1


def test_noise_passes_any_of_many_tests_at_most_as_often_as_the_level():
    rng = np.random.default_rng(0)
    scales = np.exp(rng.normal(size=(12, 1)) * 3)
    trials = scales * rng.lognormal(size=(2000, 12, 20))
    rate = np.mean([corrected_p(t[:, 0], t[:, 1:]).min() <= 0.05 for t in trials])
    assert 0.03 < rate < 0.06


def test_nineteen_draws_find_one_strong_effect_among_many_tests_whatever_their_scales():
    values = np.random.default_rng(2).normal(size=(50, 20))
    values[7, 0] = 12
    p = corrected_p(values[:, 0], values[:, 1:])
    assert np.flatnonzero(p <= 0.05).tolist() == [7]
    moved = values * np.arange(1, 51)[:, None] + 3
    np.testing.assert_allclose(corrected_p(moved[:, 0], moved[:, 1:]), p)


@pytest.mark.parametrize(
    ("statistic", "draws", "large", "doubt", "outcome"),
    [
        (2, 19, True, None, "yes"),
        (2, 19, False, None, "small"),
        (0.5, 19, True, None, "no"),
        (2, 18, True, None, "inconclusive"),
        (2, 19, True, "It is rounding.", "inconclusive"),
    ],
)
def test_the_four_outcomes(statistic, draws, large, doubt, outcome):
    test = rank_test("controls", statistic, np.linspace(0, 1, draws))
    assert judge("Is it?", [test], size="It is 2.", large=large, doubt=doubt).outcome == outcome
