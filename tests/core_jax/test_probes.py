import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import sine
from sklearn.linear_model import LogisticRegression

from core_jax.subspaces import interchange, probes


@pytest.mark.parametrize("shape", [(40, 60), (60, 8)])
def test_probes_fitted_together_equal_scikit_learns(shape):
    rng = np.random.default_rng(0)
    x = (5 + rng.normal(size=shape) * np.geomspace(30, 1, shape[1])).astype(np.float32)
    labels = np.stack([x[:, 3] > 8, *(rng.random(len(x)) > 0.5 for _ in range(3))]).astype(int)
    scaled = (x - x.mean(0)) / (x - x.mean(0)).std()
    oracle = LogisticRegression(C=1 / (probes.PENALTY * len(x)), tol=1e-10, max_iter=10_000)
    for found, row in zip(np.asarray(probes.logistic_probes(x, labels, 2, 1)), labels, strict=True):
        weights = oracle.fit(scaled.astype(float), row).coef_[0]
        assert found[:, 0] @ weights / np.linalg.norm(weights) > 0.9999


def test_mean_differences_span_the_class_means():
    x, labels = np.random.default_rng(0).normal(size=(30, 8)).astype(np.float32), np.arange(30) % 3
    means = np.stack([x[labels == k].mean(0) for k in range(3)])
    assert sine(probes.mean_differences(x, labels[None], 3, 2)[0], (means[1:] - means[0]).T) < 1e-5


def test_a_turned_dictionary_keeps_its_chances():
    """With one feature for each signed axis, every turn has the same best feature, up to sign."""
    deltas, gradients = np.random.default_rng(0).normal(size=(2, 10, 8)).astype(np.float32)
    best = interchange.best_of_turned(jnp.eye(8), deltas, gradients, jax.random.key(0), 5)
    scores = interchange.first_order(best, deltas, gradients)
    np.testing.assert_allclose(scores, (deltas * gradients).mean(0).max(), rtol=1e-5)
