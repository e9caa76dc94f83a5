"""The model that the benchmarks of serving run: Xenova/all-MiniLM-L6-v2, from Hugging Face."""

from pathlib import Path
from typing import Any

import numpy as np


def download() -> Path:
    # Imported here, so that it does not count in the memory of a measured process.
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def sentence(tokens: int) -> dict[str, Any]:
    """Return the model's inputs for one sentence of random words."""
    words = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    return {
        "input_ids": words,
        "attention_mask": np.ones_like(words),
        "token_type_ids": np.zeros_like(words),
    }
