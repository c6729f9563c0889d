"""Each criterion passes where its structure is planted, and its nulls hold on noise."""

import jax
import numpy as np
import pytest

from core_jax.lens.nulls import random_heads
from core_jax.lens.symmetry import token_maps
from core_jax.lens.writes import Writes
from sheaflens import Figure
from sheaflens.measures.lens import criteria
from sheaflens.measures.lens.standing import by_curvature, standing
from sheaflens.measures.lens.verdict import Criteria, Criterion, Null, Threshold
from sheaflens.results.details.lens import CODES

N, LAYERS, HEADS, SIZE = 60, 6, 8, 5
OWN = np.arange(LAYERS) * HEADS  # head 0 of each layer
LABELS = np.arange(N) % 2
EDGES = [(0, 1), (1, 2), (0, 2)]
OTHER_PAIRS = [(a, b) for b in range(3, LAYERS) for a in range(b)]
TRIALS = 40


class Trial:
    def __init__(self, seed):
        self.rng, self.key = np.random.default_rng(seed), jax.random.key(seed)
        self.circuits = OWN + random_heads(self.key, np.arange(LAYERS), 0 * OWN, HEADS, 19)

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def writes(self, signal, *rows, noise=1.0):
        """Noise in every head. A `signal` replaces most of it in the circuit's own."""
        heads = self.normal(N, *rows, LAYERS * HEADS, SIZE)
        if signal is not None:
            heads[..., OWN, :] = noise * heads[..., OWN, :] + signal
        bases = np.linalg.qr(self.normal(LAYERS * HEADS, 12, SIZE))[0]
        return Writes(heads, np.zeros((N, *rows, 0, 12), np.float32), bases)

    def sample(self, signal, noise=0.05):
        return criteria.Sample(self.writes(signal, noise=noise), self.circuits)

    def curvature(self, planted):
        axis = self.normal(LAYERS, SIZE)
        sample = self.sample(0.5 * LABELS[:, None, None] * axis if planted else None)
        factors = self.writes(
            0.7 * self.normal(N, 2, 1, 1) * axis if planted else None, 2, noise=0.25
        )
        return criteria.curvature(sample, factors, np.eye(2, dtype=np.float32)[LABELS], self.key)

    def agreement(self, planted):
        signal = self.normal(N, LAYERS, SIZE)
        signal[:, 1:3] = (signal[:, 0] @ self.normal(2, SIZE, SIZE)).swapaxes(0, 1)
        return criteria.agreement(
            self.sample(signal if planted else None), EDGES, OTHER_PAIRS, 2, self.key
        )

    def angles(self, planted):
        sample = self.sample(self.normal(2, LAYERS, SIZE)[LABELS] if planted else None)
        return criteria.class_angles(sample, LABELS.astype(str), 1, self.key)

    def stability(self, planted):
        return criteria.stability(
            self.sample(self.normal(LAYERS, SIZE) if planted else None), [""], self.key
        )

    def across_models(self, planted):
        signal = self.normal(N, LAYERS, SIZE)
        both = [self.sample(s if planted else None) for s in (signal, -signal[..., ::-1])]
        return criteria.across_models(*both, self.key)

    def symmetry(self, planted):
        values, unembedding = self.normal(LAYERS * HEADS, 10, 10), np.eye(10, dtype=np.float32)
        if planted:
            values[OWN] = unembedding + 0.01 * values[OWN]
        return criteria.equivariance(
            token_maps(values, unembedding, unembedding), self.circuits, {}, [], self.key
        )


@pytest.mark.parametrize("name", CODES)
def test_a_planted_case_passes(name):
    assert getattr(Trial(0), name)(planted=True).outcome == "pass"


@pytest.mark.parametrize("name", CODES)
def test_noise_does_not_pass(name):
    """The nulls must hold without help from the thresholds, which noise meets across models."""
    trials = [getattr(Trial(seed), name)(planted=False) for seed in range(TRIALS)]
    assert sum(trial.outcome == "pass" for trial in trials) <= 0.05 * TRIALS
    assert sum(Criterion(t.figures, [], t.nulls).outcome == "pass" for t in trials) <= 0.1 * TRIALS


def test_an_offset_alone_meets_the_stability_threshold_but_does_not_pass():
    trial = Trial(0)
    found = criteria.stability(
        trial.sample(50 * trial.normal(LAYERS, SIZE), noise=1), [""], trial.key
    )
    assert found.figures["ratio"].high < 0.2 < found.figures["centred"].low
    assert found.outcome == "fail"


@pytest.mark.parametrize(
    ("figure", "null", "outcome"),
    [
        (Figure(0.7, 0.5, 0.8), Null("x", "noise", np.zeros(19)), "pass"),
        (Figure(0.7, 0.4, 0.8), Null("x", "noise", np.zeros(19)), "inconclusive"),
        (Figure(0.3, 0.2, 0.4), Null("x", "noise", np.zeros(19)), "fail"),
        (Figure(0.7, 0.6, 0.8), Null("x", "noise", np.arange(19) / 25), "fail"),
        (Figure(0.7, 0.6, 0.8), Null("x", "noise", np.zeros(19), variety=12), "inconclusive"),
        (Figure(None), Null("x", "noise", np.zeros(19)), "inconclusive"),
    ],
)
def test_passing_takes_the_threshold_and_the_null(figure, null, outcome):
    assert Criterion({"x": figure}, [Threshold("x", "≥", 0.5)], [null]).outcome == outcome


def test_a_pattern_needs_all_its_outcomes():
    passed, unsure, skipped = Criterion(), Criterion(doubt="?"), Criterion(skipped="!")
    found = {"curvature": passed, "angles": unsure, "stability": passed, "across_models": skipped}
    assert [p.needs for p in Criteria(found).patterns] == [{"m11": "pass", "c10": "pass"}]


def test_a_planted_circuit_stands_out_and_noise_does_not():
    assert by_curvature(Trial(0).curvature(planted=True)).outcome == "yes"
    noise = [by_curvature(Trial(seed).curvature(planted=False)).outcome for seed in range(TRIALS)]
    assert noise.count("no") >= 0.9 * TRIALS


def test_without_labels_the_sensitivity_decides():
    trial, skipped = Trial(0), Criterion(skipped="The task has no labels.")
    factors = trial.writes(None, 2)
    for scale, outcome in ((3, "yes"), (0.5, "no")):
        sample = trial.sample(scale * trial.normal(N, LAYERS, SIZE))
        found = standing(sample, factors, skipped, trial.key, exact=True)
        x, g = np.asarray(sample.x), np.asarray(factors.joined(OWN))
        plain = np.mean([np.sum((g[i] @ (x[i] - x.mean(0))) ** 2) / 2 for i in range(N)])
        assert found.sensitivity.figures["sensitivity"].value == pytest.approx(plain, rel=1e-4)
        assert found.answer.outcome == outcome
