"""Quantise a language model to four bits, and print its perplexity with and without a rotation.

Each linear layer in the model's blocks gets quantised weights, and quantises its input at each
call. The rest of the model stays in float. A lower perplexity is better.

    pip install transformers
    ops_build --soc cpu rotate_quant
    PYTHONPATH=staging python examples/language_model_perplexity.py [--text FILE]

The first run downloads distilgpt2 (350 MB) from Hugging Face.
"""

import argparse
import copy
import math
from pathlib import Path
from pydoc_data.topics import topics

import torch
from amct_ops.rotate_quant import dequantize, hadamard, rotate_quant
from transformers import AutoTokenizer, GPT2LMHeadModel
from transformers.pytorch_utils import Conv1D

FORMATS = {"int4": torch.quint4x2, "mxfp4": torch.float4_e2m1fn_x2}
ROTATION_SIZE = 128
WINDOW = 256  # Tokens that the model reads at a time.
# Pages of Python's own help() that are mostly plain sentences.
HELP_TOPICS = ["objects", "execmodel", "exceptions"]


class QuantisedLinear(torch.nn.Module):
    """Computes with the values that the quantised input and weights stand for.

    This shows what quantising does to the results. It is not faster than the float layer.
    """

    def __init__(self, layer: Conv1D, rotation: torch.Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.rotation = rotation
        self.dtype = dtype
        # GPT-2 stores its weights as (inputs, outputs). The rotation must run along the inputs.
        self.weight = self.round_trip(layer.weight.T)
        self.bias = layer.bias

    def round_trip(self, x: torch.Tensor) -> torch.Tensor:
        y, scale = rotate_quant(x.to(self.rotation.dtype), self.rotation, dst_dtype=self.dtype)
        return dequantize(y, scale)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Both sides are rotated alike, so the rotation cancels out in the product.
        return torch.nn.functional.linear(self.round_trip(x), self.weight, self.bias)


def quantise(model: torch.nn.Module, rotation: torch.Tensor, dtype: torch.dtype) -> torch.nn.Module:
    """Return a copy of the model in which the linear layers of the blocks are quantised."""
    quantised = copy.deepcopy(model)
    for name, layer in model.named_modules():
        if isinstance(layer, Conv1D):
            quantised.set_submodule(name, QuantisedLinear(layer, rotation, dtype))
    return quantised


@torch.no_grad()
def perplexity(model: torch.nn.Module, tokens: torch.Tensor) -> float:
    """Have the model predict each token but the first, from those before it in its window."""
    total = 0.0
    for start in range(0, len(tokens) - 1, WINDOW):
        window = tokens[start : start + WINDOW + 1]
        logits = model(window[None, :-1]).logits[0]
        total += torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum").item()
    return math.exp(total / (len(tokens) - 1))


def read_text(path: Path | None) -> str:
    if path is not None:
        return path.read_text(encoding="utf-8")
    # The pages are wrapped for a terminal, and the model was trained on running text.
    return " ".join(word for name in HELP_TOPICS for word in topics[name].split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 name or folder")
    parser.add_argument("--text", type=Path, help="a UTF-8 file (default: pages of Python's help)")
    parser.add_argument("--tokens", type=int, default=1024, help="how many to read at most")
    options = parser.parse_args()
    if options.tokens < 2:
        parser.error(f"--tokens must be at least 2, not {options.tokens}")
    try:
        text = read_text(options.text)
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read --text {options.text}: {error}")

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer.encode(text, truncation=True, max_length=options.tokens))
    if len(tokens) < 2:
        parser.error(f"--text {options.text} must hold at least 2 tokens")
    model = GPT2LMHeadModel.from_pretrained(options.model, dtype=torch.float32)

    print(f"Perplexity of {options.model} on {len(tokens)} tokens")
    print(f"{'format':8}{'no rotation':>14}{'Hadamard':>14}")
    print(f"{'float':8}{perplexity(model, tokens):14.1f}")
    identity = torch.eye(ROTATION_SIZE, dtype=torch.float16)
    rotation = hadamard(ROTATION_SIZE, torch.float16)
    for name, dtype in FORMATS.items():
        plain = perplexity(quantise(model, identity, dtype), tokens)
        rotated = perplexity(quantise(model, rotation, dtype), tokens)
        print(f"{name:8}{plain:14.1f}{rotated:14.1f}")


if __name__ == "__main__":
    main()
