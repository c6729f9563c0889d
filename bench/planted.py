"""A small built model in which the truth about two directions is known."""

from typing import NamedTuple

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import sheaflens as sl
from sheaflens.circuits import Task, read_task

WIDTH = 48
PAIRS = 60


class Planted(NamedTuple):
    """Both directions hold the class of the last word. The model's answer reads only `used`."""

    model: sl.Model
    task: Task
    used: np.ndarray
    unused: np.ndarray


def planted(seed: int = 0) -> Planted:
    """A Llama of three weak random blocks, whose embedding and head are set by hand."""
    words = ["<s>", "?", "yes", "no", "so", *(f"w{i}" for i in range(2 * PAIRS))]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "?"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>")
    config = transformers.LlamaConfig(
        vocab_size=len(words),
        hidden_size=WIDTH,
        intermediate_size=64,
        num_hidden_layers=3,
        num_attention_heads=4,
        bos_token_id=0,
        eos_token_id=0,
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        hf = transformers.LlamaForCausalLM(config).eval()
        used, unused, *rest = torch.linalg.qr(torch.randn(WIDTH, WIDTH))[0].T
        embedding = torch.randn(len(words), WIDTH - 2) @ torch.stack(rest)
        embedding[5:] += torch.tensor([1.0, -1.0] * PAIRS)[:, None] * (1.5 * used + unused)
        hf.model.embed_tokens.weight.copy_(embedding)
        hf.lm_head.weight[2:4] = torch.stack([used, -used])
    rows = [
        {"prompt": f"so so [[word:w{i}]]", "corrupt": f"so so w{i ^ 1}", "label": "ba"[i % 2]}
        | {"answer": words[2 + i % 2], "wrong": words[3 - i % 2]}
        for i in range(2 * PAIRS)
    ]
    return Planted(sl.Model(hf, tokenizer), read_task(rows), used.numpy(), unused.numpy())
