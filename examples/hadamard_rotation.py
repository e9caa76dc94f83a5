"""Quantise a linear layer whose input has outlier channels, with and without a rotation.

A few large channels set the scale for a whole row or block, and leave few steps for the rest. A
Hadamard rotation spreads them over their neighbours. It is orthogonal, so rotating the input and
the weights alike leaves the layer's output as it was.

    ops_build --soc cpu rotate_quant
    PYTHONPATH=staging python examples/hadamard_rotation.py
"""

import torch
from amct_ops.rotate_quant import dequantize, hadamard, rotate_quant

TOKENS, IN_FEATURES, OUT_FEATURES = 256, 1024, 512
OUTLIER_CHANNELS, OUTLIER_GAIN = 8, 30
ROTATION_SIZE = 128
FORMATS = {"int8": torch.int8, "int4": torch.quint4x2, "mxfp4": torch.float4_e2m1fn_x2}


def round_trip(x: torch.Tensor, rotation: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Rotate and quantise the rows of `x`, and return the values that the result stands for."""
    y, scale = rotate_quant(x, rotation, dst_dtype=dtype)
    return dequantize(y, scale)


def main() -> None:
    torch.manual_seed(0)
    weight = torch.nn.Linear(IN_FEATURES, OUT_FEATURES, dtype=torch.float16).weight.detach()
    x = torch.randn(TOKENS, IN_FEATURES, dtype=torch.float16)
    x[:, torch.randperm(IN_FEATURES)[:OUTLIER_CHANNELS]] *= OUTLIER_GAIN
    exact = x.float() @ weight.float().T

    def error(rotation: torch.Tensor, dtype: torch.dtype) -> float:
        output = round_trip(x, rotation, dtype) @ round_trip(weight, rotation, dtype).T
        return float((output - exact).norm() / exact.norm())

    print("Relative error of the layer's output, with input and weights quantised")
    print(f"{'format':8}{'no rotation':>14}{'Hadamard':>14}")
    for name, dtype in FORMATS.items():
        plain = error(torch.eye(ROTATION_SIZE, dtype=x.dtype), dtype)
        rotated = error(hadamard(ROTATION_SIZE, x.dtype), dtype)
        print(f"{name:8}{plain:14.2%}{rotated:14.2%}")


if __name__ == "__main__":
    main()
