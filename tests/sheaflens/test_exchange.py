"""Vectors to and from other tools, and in llama.cpp itself."""

import json
import shutil
import subprocess

import gguf
import numpy as np
import pytest
import torch
from helpers import tiny_model
from safetensors.numpy import save_file

import sheaflens as sl

STYLES = sl.read_styles()
LLAMA_CPP = shutil.which("llama-completion")


def make_vector(model, layer, alpha=0.5):
    sides = {"target": STYLES.target[:20], "source": STYLES.source_texts[:20]}
    return sl.steering_vector(model, **sides, layer=layer, alpha=alpha, protocol="paper")


def write_control_vector(path, rows):
    """As another tool writes one: a tensor for each block, and no manifest."""
    writer = gguf.GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", "unknown")
    for block, row in rows.items():
        writer.add_tensor(f"direction.{block}", np.asarray(row, np.float32))
    finish(writer)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_another_tools_file_of_many_layers_steers_at_all_of_them(tiny, tmp_path):
    model, rows = tiny("llama"), np.random.default_rng(0).normal(size=(3, 32)).astype(np.float32)
    write_control_vector(tmp_path / "v.gguf", {1: rows[0], 2: 0 * rows[1], 3: rows[2]})
    theirs = sl.load(tmp_path / "v.gguf")
    assert theirs.layers == (2, 4) and sl.generate(model, ["Hi"], theirs, 2)
    mixed = theirs + sl.steering_vector(model, target=["So good"], source=["So bad"], layer=1)
    assert {part.origin.protocol for part in mixed.parts} == {"default"}
    u = sl.Subspace(-sl.load(tmp_path / "v.gguf", layer=4))
    assert u.site == sl.Site.residual(4)
    np.testing.assert_allclose(u.basis[:, 0], -rows[2] / np.linalg.norm(rows[2]), atol=1e-6)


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
    assert sl.load(path).layers == (2, 3, 10)
    with pytest.raises(sl.InputError, match="layer 2, 3, 4, 10, not layer 5"):
        sl.load(path, layer=5)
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
    finish(writer)


@pytest.mark.skipif(not LLAMA_CPP, reason="needs llama.cpp's llama-completion on PATH")
@pytest.mark.parametrize("layer", [2, 4, (2, 3, 4)])
def test_llama_cpp_steers_as_our_hook_does(tokenizer, tmp_path, layer):
    model, prompt = tiny_model("llama", tokenizer), "The capital of France is"
    with torch.no_grad():  # only whole characters, which both programs print alike
        for token in range(len(tokenizer)):
            if token < 2 or not tokenizer.decode([token]).strip().encode().isalpha():
                model.hf.lm_head.weight[token] = 0
    vector = make_vector(model, layer)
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
    if len(vector.parts) > 1:  # llama.cpp sums the files that it is given, as `+` does
        rows = np.random.default_rng(0).normal(size=(2, 32))
        write_control_vector(other := tmp_path / "other.gguf", {1: rows[0], 3: rows[1]})
        (summed,) = sl.generate(model, [prompt], vector + sl.load(other), 12)
        assert theirs("--control-vector", f"{tmp_path / 'vector.gguf'},{other}") == summed.strip()
        assert summed != steered
