"""The model that a benchmark runs."""

import argparse

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, MistralConfig, PreTrainedTokenizerFast

import sheaflens as sl

RANDOM_7B = "random-7b"


def add_model(parser: argparse.ArgumentParser) -> None:
    text = f"a name, a folder, or {RANDOM_7B}: Mistral-7B's shape with random weights, for a GPU"
    parser.add_argument("--model", default="openai-community/gpt2", help=text)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"])


def load(args: argparse.Namespace) -> sl.Model:
    if args.model != RANDOM_7B:
        return sl.load_model(args.model, dtype=args.dtype)
    torch.manual_seed(args.seed)
    config = MistralConfig(bos_token_id=0, eos_token_id=1, pad_token_id=1)
    with torch.device("cuda"):
        hf = AutoModelForCausalLM.from_config(
            config, dtype=getattr(torch, args.dtype or "bfloat16")
        )
    return sl.Model(hf.eval(), sample_tokenizer(config.vocab_size))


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
