import re
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import core_jax
import sheaflens as sl

STYLES = sl.read_styles()
V1 = Path(__file__).parent / "formats" / "v1"


def make_vector(model, layer=2, alpha=-0.4, protocol="default"):
    dec = sl.decompose(model, sl.read_pairs()[:48], layer, k=16, protocol=protocol)
    return sl.steering_vector(
        model, dec, target=STYLES.target, source=STYLES.source_texts, alpha=alpha
    )


@pytest.fixture(scope="module")
def vector(tiny):
    return make_vector(tiny("llama"))


@pytest.mark.parametrize("kind", ["whitened", "learned", "bare"])
def test_a_decomposition_comes_back_whole(tiny, tmp_path, kind):
    dec = sl.decompose(tiny(), sl.read_pairs()[:48], k=16, restriction=kind.replace("bare", "pca"))
    dec = dec.core if kind == "bare" else dec
    sl.save(dec, tmp_path / "dec")
    loaded = sl.load(tmp_path / "dec")
    assert isinstance(loaded, core_jax.SheafFit)
    assert jax.tree.structure(loaded) == jax.tree.structure(dec)
    jax.tree.map(np.testing.assert_array_equal, loaded, dec)


@pytest.mark.parametrize("name", ["v", "v.gguf", "v.safetensors"])
def test_a_vector_comes_back_and_is_never_overwritten(vector, tmp_path, name):
    sl.save(vector, tmp_path / name)
    with pytest.raises(sl.InputError, match="already"):
        sl.save(vector.with_alpha(1), tmp_path / name)
    loaded = sl.load(tmp_path / name)
    assert (loaded.origin, loaded.method, loaded.alpha) == (vector.origin, "h0_removed", -0.4)
    np.testing.assert_allclose(loaded.vector, vector.vector, rtol=1e-5)
    assert list(tmp_path.iterdir()) == [tmp_path / name]
    with pytest.raises(sl.InputError, match="layer 2"):
        sl.load(tmp_path / name, layer=3)


@pytest.mark.parametrize("kept", [0, 0.5, 0.95])
@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("result.json", "result.json"),
        ("vector.gguf", "vector.gguf"),
        ("vector.safetensors", "vector.safetensors"),
        *(
            (name, f"{name}/{part}")
            for name in ("vector", "decomposition")
            for part in ("*.json", "arrays/_METADATA", "arrays/manifest.ocdbt", "arrays/**/d/*")
        ),
    ],
)
def test_a_truncated_file_is_named(tmp_path, name, files, kept):
    for path in shutil.copytree(V1, tmp_path / "v1").glob(files):
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(sl.InputError, match=f"{name} is damaged"):
        sl.load(tmp_path / "v1" / name)


def test_version_1_files_still_open():
    """Written once by 0.1.0. Never regenerate them."""
    dec, result = sl.load(V1 / "decomposition"), sl.load(V1)
    assert (dec.layer, dec.k, dec.m, dec.restriction) == (2, 8, 2, "pca")
    assert result["spectrum.gap"].value == pytest.approx(float(dec.gap), rel=1e-5)
    assert "Spectrum" in str(result)
    for name in ("vector", "vector.gguf", "vector.safetensors"):
        vector = sl.load(V1 / name)
        assert (vector.method, vector.alpha, vector.origin) == ("h0_removed", 0.3, dec.origin)
        np.testing.assert_allclose(np.asarray(vector.vector) @ np.asarray(dec.h0), 0, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["decomposition", "vector", "vector.gguf", "vector.safetensors", "result.json"]
)
def test_a_newer_format_is_refused(tmp_path, name):
    path = shutil.copytree(V1, tmp_path / "v1") / name
    file = path / "sheaflens.json" if path.is_dir() else path
    file.write_bytes(re.sub(rb'(format_version\\?": )1', rb"\g<1>9", file.read_bytes()))
    with pytest.raises(sl.InputError, match=f"{name} has format version 9.*upgrade sheaflens"):
        sl.load(path)


@pytest.mark.parametrize("site", [sl.Site.residual(2), sl.Site.head(1, 3), sl.Site.neurons(0)])
def test_a_subspace_comes_back_whole(site, vector, tmp_path):
    columns = np.random.default_rng(0).normal(size=(32, 3))
    extras = {"center": columns[:, 0], "origin": vector.origin} if site.kind == "residual" else {}
    sl.save(subspace := sl.Subspace(columns, site, "mine", **extras), tmp_path)
    loaded = sl.load(tmp_path)
    assert (loaded.site, loaded.name, loaded.origin) == (site, "mine", subspace.origin)
    np.testing.assert_allclose(loaded.basis, subspace.basis, atol=1e-6)
    np.testing.assert_array_equal(loaded.center, subspace.center)
    with pytest.raises(sl.InputError, match="not layer 3"):
        sl.load(tmp_path, layer=3)


def test_numpy_scalars_and_arrays_are_saved(vector, tmp_path):
    odd = replace(vector.with_alpha(np.float32(0.5)), seed=np.int64(3))
    odd = replace(odd, origin=replace(odd.origin, layer=np.int64(2)))
    for name in ("v", "v.safetensors"):
        sl.save(odd, tmp_path / name)
        loaded = sl.load(tmp_path / name)
        assert (loaded.alpha, loaded.seed, loaded.layer) == (0.5, 3, 2)
    sl.save(dec := jax.device_get(sl.load(V1 / "decomposition")), tmp_path / "dec")
    np.testing.assert_array_equal(sl.load(tmp_path / "dec").h1, dec.h1)


def test_a_bare_fit_is_placed_at_a_layer_and_used_on_the_model(tiny, tmp_path):
    dec = sl.decompose(tiny("llama"), sl.read_pairs()[:48], 2, k=16)
    sl.save(dec.core, tmp_path)
    placed = sl.load(tmp_path, layer=2)
    texts = [sl.generate(tiny("llama"), ["Hi"], sl.Ablation(d, "h1"), 4) for d in (dec, placed)]
    assert placed.layer == 2 and texts[0] == texts[1]
