import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import gguf
import jax
import numpy as np
import pytest
import torch
from helpers import tiny_model
from safetensors.numpy import save_file

import core_jax
import sheaflens as sl

STYLES = sl.read_styles()
V1 = Path(__file__).parent / "formats" / "v1"
LLAMA_CPP = shutil.which("llama-completion")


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
    assert isinstance(loaded, core_jax.Decomposition)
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


def test_another_tools_vectors_are_imported(tiny, tmp_path):
    path, ones = tmp_path / "theirs.safetensors", np.ones(32, np.float32)
    save_file(
        {
            "direction.1": ones,
            "direction.2": 2 * ones,
            "direction.9": ones,
            "direction.3": 0 * ones,
        },
        path,
    )
    with pytest.raises(sl.InputError, match="layer 2, 3, 4, 10: choose one"):
        sl.load(path)
    np.testing.assert_allclose(sl.load(path, layer=3).vector, 2 * ones, rtol=1e-6)
    with pytest.raises(sl.InputError, match="zero"):
        sl.load(path, layer=4)
    with pytest.raises(ValueError, match="Layer 10 is out of range"):
        sl.generate(tiny(), ["Hi"], sl.load(path, layer=10))


def test_llama_cpp_cannot_take_the_first_block(tiny, tmp_path):
    with pytest.raises(sl.InputError, match="layer 2 or above"):
        sl.save(make_vector(tiny("llama"), layer=1), tmp_path / "v.gguf")
    assert not any(tmp_path.iterdir())


def write_llama(model, path):
    """The model as GGUF, with its byte-level BPE tokenizer."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    bpe = json.loads(model.tokenizer.backend_tokenizer.to_str())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_merges([" ".join(merge) for merge in bpe["merges"]])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(1)
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.hf.state_dict().items():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring coordinates; Hugging Face pairs a head's two halves.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.skipif(not LLAMA_CPP, reason="needs llama.cpp's llama-completion on PATH")
@pytest.mark.parametrize("layer", [2, 3, 4])
def test_llama_cpp_steers_as_our_hook_does(tokenizer, tmp_path, layer):
    model, prompt = tiny_model("llama", tokenizer), "The capital of France is"
    with torch.no_grad():  # only whole characters, which both programs print alike
        for token in range(len(tokenizer)):
            if token < 2 or not tokenizer.decode([token]).strip().encode().isalpha():
                model.hf.lm_head.weight[token] = 0
    vector = make_vector(model, layer, 0.5, "paper")
    write_llama(model, tmp_path / "model.gguf")
    sl.save(vector, tmp_path / "vector.gguf")
    command = [LLAMA_CPP, "-m", tmp_path / "model.gguf", "-p", prompt, "-n", "12", "--temp", "0"]
    command += ["-no-cnv", "--no-display-prompt", "--offline", "-t", "1"]
    command += ["-fa", "off", "-ctk", "f32", "-ctv", "f32"]

    def theirs(*extra):
        # On a busy machine llama.cpp exits before its log is written out. Its timings come last.
        for _ in range(100):
            done = subprocess.run(
                [*command, *extra], capture_output=True, text=True, stdin=subprocess.DEVNULL
            )
            assert done.returncode == 0, done.stderr
            if "total time" in done.stderr:
                return done.stdout.strip()
        pytest.fail("llama.cpp never finished its output")

    plain, steered = (
        sl.generate(model, [prompt], v, 12, protocol="paper")[0] for v in (None, vector)
    )
    assert plain != steered
    assert theirs() == plain.strip()
    assert theirs("--control-vector", tmp_path / "vector.gguf") == steered.strip()
