import jax
import numpy as np
import pytest
from helpers import sine

import core_jax
from bench.closed_forms import paraphrase_like


@pytest.mark.parametrize("restriction", ["pca", "cca", "contrastive", "whitened", "ridge"])
def test_updates_and_merges_equal_one_fit_under_a_large_offset(restriction):
    # On a grid of 1/16, so that adding the offset loses nothing.
    a, b = (np.round(16 * side) / 16 for side in paraphrase_like(3000, 20, 0))
    a[:1000] += 3
    left, right = core_jax.SheafFitter(), core_jax.SheafFitter()
    left.update(a[:100] + 1e5, b[:100] + 1e5).update(a[100:200] + 1e5, b[100:200] + 1e5)
    right.update(a[200:] + 1e5, b[200:] + 1e5)
    streamed = left.merge(right).merge(core_jax.SheafFitter()).fit(12, 3, restriction)
    whole = core_jax.fit_sheaf(a, b, 12, 3, restriction)
    assert (left.n_pairs, right.n_pairs) == (3000, 2800)
    np.testing.assert_allclose(streamed.eigenvalues, whole.eigenvalues, rtol=1e-3)
    assert max(sine(streamed.h0, whole.h0), sine(streamed.h1, whole.h1)) < 2e-3
    assert streamed.h0.dtype == np.float32 and not jax.config.jax_enable_x64


def test_bad_pairs_are_refused_and_leave_the_fitter_unchanged():
    a, b = paraphrase_like(100, 20, 0)
    fitter = core_jax.SheafFitter()
    with pytest.raises(ValueError, match="no pairs"):
        fitter.fit()
    fitter.update(a, b)
    with pytest.raises(ValueError, match="NaN"):
        fitter.update(a * np.nan, b)
    with pytest.raises(ValueError, match="width 20"):
        fitter.update(a[:, :5], b[:, :5])
    assert fitter.n_pairs == 100
