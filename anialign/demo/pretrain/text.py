"""A small generator's T5: whole words for its world's prompts, letters for any other text."""

import string
from collections.abc import Iterable

import torch
from transformers import T5Config, T5EncoderModel, T5Tokenizer

TOKENS = 16
WIDTH = 32


def text_models(prompts: Iterable[str]) -> tuple[T5Tokenizer, T5EncoderModel]:
    words = sorted({word for prompt in prompts for word in prompt.split()})
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), ("▁", -5.0)]
    vocabulary += [(f"▁{word}", -1.0) for word in words]
    vocabulary += [(letter, -5.0) for letter in string.ascii_letters + string.digits + string.punctuation]
    tokenizer = T5Tokenizer(vocab=vocabulary, extra_ids=0, model_max_length=TOKENS)
    # The encoder keeps its random weights: it only has to tell words apart.
    torch.manual_seed(0)
    config = T5Config(vocab_size=len(vocabulary), d_model=WIDTH, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
    return tokenizer, T5EncoderModel(config).eval()
