import jax
import numpy as np
import pytest

import core_jax
from core_jax.sheaf import directions
from core_jax.subspaces.controls import coordinate_test

KEY = jax.random.key(0)


def setting(n_tokens=400, sink=1):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(48, 48)))[0]
    scales = np.r_[sink * 10, np.geomspace(5, 0.2, 47)]
    tokens = np.float32(rng.normal(size=(n_tokens, 48)) * scales @ rotation.T)
    return tokens, np.float32(rotation), core_jax.token_spectrum(tokens + 2, np.full(48, 2.0))


@pytest.mark.parametrize("columns", [[0, 2, 4, 6], [1, 9, 20, 30], [35, 38, 40, 44]])
@pytest.mark.parametrize(("n_tokens", "sink"), [(400, 1), (400, 30), (30, 1)])
def test_variance_matched_controls_hold_the_targets_energy(columns, n_tokens, sink):
    tokens, rotation, spectrum = setting(n_tokens, sink)
    target = rotation[:, columns]
    controls = core_jax.draw_controls("variance_matched", target, spectrum, key=KEY, count=8)
    read = np.asarray(controls.read)
    ratios = ((tokens @ read) ** 2).sum((1, 2)) / ((tokens @ target) ** 2).sum()
    assert controls.matched
    np.testing.assert_allclose(ratios, 1, atol=0.01)
    np.testing.assert_allclose(read.mT @ read, np.tile(np.eye(4), (8, 1, 1)), atol=1e-4)
    assert controls.overlap.max() < 0.95


def test_a_match_that_cannot_be_reached_is_flagged():
    spectrum = setting()[2]
    flat = spectrum._replace(values=np.float32(np.r_[[1.1] * 4, [1.0] * 44]))
    target = spectrum.vectors[:, :4]
    assert not core_jax.draw_controls("variance_matched", target, flat, key=KEY, count=8).matched


def test_norm_matched_controls_move_each_token_exactly_as_far():
    tokens, rotation, spectrum = setting()
    controls = core_jax.draw_controls("norm_matched", rotation[:, :4], spectrum, key=KEY, count=8)
    moves = np.linalg.norm(
        tokens @ np.asarray(controls.read) @ np.asarray(controls.write).mT, axis=2
    )
    np.testing.assert_allclose(
        moves / np.linalg.norm(tokens @ rotation[:, :4], axis=1), 1, rtol=1e-4
    )


def test_random_frames_are_uniform():
    frames = np.asarray(core_jax.random_subspaces(KEY, 2000, 12, 3))
    assert np.abs(frames.mean(0)).max() < 0.03
    assert core_jax.overlap(frames[:1000], frames[1000:]).mean() == pytest.approx(3 / 12, abs=0.01)


def test_the_coordinate_test_ranks_by_mean_difference():
    a, b = np.float32(np.random.default_rng(0).normal(size=(2, 4000, 48)) * 1.2 ** np.arange(48))
    target, control, mismatch = coordinate_test(a, b, 4)
    assert list(target.argmax(0)) == [47, 46, 45, 44]
    assert list(control.argmax(0)) == [43, 42, 41, 40]
    assert mismatch == pytest.approx(1.2**8, rel=0.1)


def test_steering_directions_follow_their_definitions():
    rng = np.random.default_rng(0)
    # Coordinates 0 and 1 vary most; 2 and 3 differ most; 4 and 5 differ most for their variance.
    shared, noise = np.r_[20, 20, 6, 6, 0, 0, [3] * 6], np.r_[1, 1, 4, 4, 1, 1, [0.5] * 6]
    a, b = rng.normal(size=(2000, 12)) * shared + rng.normal(size=(2, 2000, 12)) * noise
    dec, delta = core_jax.fit_sheaf(a, b, 12, 2), np.float32(rng.normal(size=12))
    for method, kept in {"variance_dims": [0, 1], "h1_dims": [2, 3], "fisher_dims": [4, 5]}.items():
        expected = np.where(np.isin(np.arange(12), kept), delta, 0)
        np.testing.assert_array_equal(directions.steering_direction(method, dec, delta), expected)
    removed, h0 = (
        np.asarray(directions.steering_direction("h0_removed", dec, delta)),
        np.asarray(dec.h0),
    )
    np.testing.assert_allclose(removed, delta - h0 @ h0.T @ delta, atol=1e-5)
