"""Tiny random models, and other things that tests in several folders need."""

import os
import traceback
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import jax
import numpy as np
import torch
import transformers
from jax.extend.core.primitives import dot_general_p
from tokenizers import processors

from bench.models import sample_tokenizer
from frontend_torch import Model
from frontend_torch.quantised import keep_unpacked
from sheaflens import cli

VOCAB = 600
LLAMA_LIKE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 160,
}
SLIDING = {**LLAMA_LIKE, "head_dim": 8, "sliding_window": 4}
FAMILIES = {
    "gpt2": {"n_embd": 32, "n_layer": 4, "n_head": 4, "n_positions": 160},
    "llama": LLAMA_LIKE,
    "mistral": SLIDING,
    "qwen2": LLAMA_LIKE,
    "qwen3": {**LLAMA_LIKE, "head_dim": 8},
    "gemma2": {**SLIDING, "final_logit_softcapping": 2.0, "attn_implementation": "eager"},
    "gemma3_text": SLIDING,
    "phi3": LLAMA_LIKE,
    "gpt_neox": {k: v for k, v in LLAMA_LIKE.items() if k != "num_key_value_heads"},
    "opt": {**LLAMA_LIKE, "ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.2},
    "mixtral": {**LLAMA_LIKE, "num_local_experts": 4},
    "bloom": {"hidden_size": 32, "n_layer": 4, "n_head": 4},  # its blocks return tuples
    "cohere": {**LLAMA_LIKE, "logit_scale": 0.5},
}
RECURRENT = {
    "mamba": {"hidden_size": 32, "num_hidden_layers": 4, "state_size": 4},
    "mamba2": {
        **{"hidden_size": 32, "num_hidden_layers": 4, "state_size": 4},
        **{"num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 8},
    },
    "rwkv": {"hidden_size": 32, "num_hidden_layers": 4, "context_length": 160},
}
HYBRID = {
    "lfm2": {**LLAMA_LIKE, "layer_types": ["conv", "full_attention"] * 2},
    "jamba": {
        **LLAMA_LIKE,
        **{"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2, "mamba_d_state": 4},
        "use_mamba_kernels": False,
    },
}
RESCALED = {  # by learned sinks, and by gates
    "gpt_oss": {**SLIDING, "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_5_text": {
        **{**LLAMA_LIKE, "head_dim": 8, "layer_types": ["linear_attention", "full_attention"] * 2},
        **{"linear_key_head_dim": 8, "linear_value_head_dim": 8},
        **{"linear_num_key_heads": 2, "linear_num_value_heads": 2},
    },
}
SPARSE = {  # it attends to 22 tokens of its choice, which a short trial cannot show
    "deepseek_v32": {
        **{**LLAMA_LIKE, "num_key_value_heads": 4, "first_k_dense_replace": 4},
        **dict.fromkeys(("kv_lora_rank", "q_lora_rank", "index_head_dim"), 16),
        **dict.fromkeys(("v_head_dim", "qk_nope_head_dim", "qk_rope_head_dim"), 8),
        **{"index_topk": 22, "index_n_heads": 32},
    }
}
CONFIGS = FAMILIES | RECURRENT | HYBRID | RESCALED | SPARSE
# "lora" is GPT-2 in a PeftModel, and "nf4" a Llama of width 64.
KINDS = (*FAMILIES, *RECURRENT, *HYBRID, *RESCALED, "lora", "nf4")


def tiny_tokenizer(adds_bos=False):
    tokenizer = sample_tokenizer(VOCAB)
    if adds_bos:
        template = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
        tokenizer.backend_tokenizer.post_processor = template
    return tokenizer


def tiny_model(family, tokenizer, seed=0, **changes):
    if family == "lora":
        return with_adapter(tiny_model("gpt2", tokenizer, seed, **changes))
    if family == "nf4":
        return in_four_bits(tiny_model("llama", tokenizer, seed, hidden_size=64, **changes))
    options = {"initializer_range": 0.2, "vocab_size": VOCAB, **CONFIGS[family], **changes}
    config = transformers.AutoConfig.for_model(
        family, bos_token_id=0, eos_token_id=1, pad_token_id=1, **options
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        hf = transformers.AutoModelForCausalLM.from_config(config)
    return Model(hf.eval(), tokenizer)


def with_adapter(model):
    """The model in a PeftModel, with a random LoRA on every linear layer of its blocks."""
    import peft

    transposed = model.config.model_type == "gpt2"
    config = peft.LoraConfig(
        r=4, target_modules="all-linear", init_lora_weights=False, fan_in_fan_out=transposed
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return Model(peft.get_peft_model(model.hf, config).eval(), model.tokenizer)


def in_four_bits(model, **options):
    """The model as a user would load it in nf4 and wrap it."""
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", **options
    )
    with TemporaryDirectory() as folder:
        model.hf.save_pretrained(folder)
        hf = transformers.AutoModelForCausalLM.from_pretrained(
            folder, quantization_config=config, device_map="cpu"
        )
    keep_unpacked(hf)  # so that a plain pass is the same on every CPU
    return Model(hf, model.tokenizer)


def lens_model(family, tokenizer, **changes):
    """A tiny model with random norm gains and biases, which otherwise start as 1 and 0."""
    if family == "serial_neox":
        family, changes = "gpt_neox", {"use_parallel_residual": False, **changes}
    if family in ("qwen3", "gemma3_text"):
        changes = {"head_dim": 12, **changes}  # the heads need not fill the width
    model, generator = tiny_model(family, tokenizer, **changes), torch.Generator().manual_seed(0)
    for parameter in model.hf.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
    return model


def sine(u, v):
    """The sine of the largest angle between two column spaces."""
    u, v = (np.linalg.qr(np.asarray(x, np.float64))[0] for x in (u, v))
    return np.linalg.norm(u - v @ (v.T @ u), 2)


@contextmanager
def compilations():
    """Yields a list that gains an item for each XLA compilation."""
    events = []

    def listen(event, seconds, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@contextmanager
def rounded_products():
    """Yields a list that gains the source line of each JAX product below full precision."""
    places, bind, root = [], dot_general_p.bind, Path(cli.__file__).parents[2]
    ours = tuple(f"{root / package}{os.sep}" for package in ("core_jax", "sheaflens"))

    def watching(*arrays, **options):
        if options["precision"] != (jax.lax.Precision.HIGHEST,) * 2:
            places.extend(
                [f for f in traceback.extract_stack() if f.filename.startswith(ours)][-1:]
            )
        return bind(*arrays, **options)

    with mock.patch.object(dot_general_p, "bind", watching):
        yield places


def run_cli(*arguments):
    """Run the command in this process. Returns its exit code or, for bad input, its message."""
    with mock.patch("sys.argv", ["sheaflens", *map(str, arguments)]), mock.patch.dict(os.environ):
        try:
            cli.main()
        except SystemExit as stopped:
            return stopped.code


@contextmanager
def counted_passes(model):
    """Yields a list of each pass's rows, for any model of this class. It adds no hook.

    Checks and trials read no text, and are left out.
    """
    kind, passes = type(model.hf), []
    forward = kind.forward

    @wraps(forward)
    def counting(self, input_ids, **inputs):
        callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
        if callers.isdisjoint({"check_stream", "known", "trial_logits"}):
            passes.append(len(input_ids))
        return forward(self, input_ids, **inputs)

    with mock.patch.object(kind, "forward", counting):
        yield passes
