"""The model that a benchmark runs."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, MistralConfig, PreTrainedTokenizerFast

import sheaflens as sl

RANDOM = {
    "random-7b": {},  # Mistral-7B's shape, for a GPU
    "random-small": {
        "vocab_size": 2000,
        "hidden_size": 256,
        "intermediate_size": 384,
        "num_hidden_layers": 3,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
    },
}


def add_model(parser: argparse.ArgumentParser) -> None:
    text = f"a name, a folder, or one with random weights: {', '.join(RANDOM)}"
    parser.add_argument("--model", default="openai-community/gpt2", help=text)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"])


@contextmanager
def source(args: argparse.Namespace) -> Iterator[str]:
    """What to give `load_model`. A random model is saved to a folder while it is needed."""
    if args.model not in RANDOM:
        yield args.model
        return
    torch.manual_seed(args.seed)
    config = MistralConfig(bos_token_id=0, eos_token_id=1, pad_token_id=1, **RANDOM[args.model])
    with tempfile.TemporaryDirectory() as folder:
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        torch.cuda.empty_cache()
        sample_tokenizer(config.vocab_size).save_pretrained(folder)
        yield folder


@contextmanager
def loaded(args: argparse.Namespace) -> Iterator[sl.Model]:
    with source(args) as name:
        yield sl.load_model(name, dtype=args.dtype, quantize=getattr(args, "quantize", None))


def flops(model: sl.Model, blocks: float, heads: float = 0) -> float:
    """In the weights' products, for so many passes of one token through a block or the head."""
    block = sum(weight.numel() for weight in model.blocks[0].parameters() if weight.ndim > 1)
    return 2 * (blocks * block + heads * model.config.vocab_size * model.width)


def sample_tokenizer(size: int) -> PreTrainedTokenizerFast:
    """Byte-level BPE trained on the built-in samples, with <s> = 0 and </s> = pad = 1."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [text for pair in sl.read_pairs() for text in pair] + list(sl.read_styles().target)
    tokenizer.train_from_iterator(texts + [f.expressions[0] for f in sl.read_facts()], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", pad_token="</s>"
    )
