"""Prints what the NPU kernels say when torch_npu lacks their operators, or has other schemas.

The argument is a staged amct_ops folder. torch_npu itself is never imported.
"""

import sys
from pathlib import Path

import torch

for library in Path(sys.argv[1]).rglob("*quant*.so"):
    torch.ops.load_library(library)


def attempt(name, *operands, **options):
    keys = torch.DispatchKeySet(torch.DispatchKey.PrivateUse1)
    try:
        y, _ = getattr(torch.ops.amct, name).default.redispatch(keys, *operands, **options)
        print(name, "gave", y.tolist())
    except RuntimeError as error:
        print(error)


def rotate(schema, **options):
    with torch.library._scoped_library("npu", "FRAGMENT") as npu:
        if schema:
            npu.define(f"npu_rotate_quant(Tensor x, Tensor rotation, {schema}) -> (Tensor, Tensor)")
            reply = torch.tensor(1), torch.zeros(1, dtype=torch.uint8)
            npu.impl(
                "npu_rotate_quant", lambda *_, dst_dtype: (reply[0] * dst_dtype, reply[1]), "CPU"
            )
        x = torch.ones(32, 32).half()
        attempt("rotate_quant", x, x, dst_dtype=torch.float8_e5m2, **options)


x1, x2 = torch.ones(2, 8).half(), torch.ones(16, 4).to(torch.float8_e5m2)
attempt("all_to_all_quant_matmul", x1, x2, "group", 2, x2_scale=torch.ones(4))
rotate(None)
older = "*, float alpha=0.0, int? dst_dtype=None"
rotate(older)
rotate(older, alpha=torch.ones(1).bfloat16())
rotate(older, scale_alg=1)
rotate("int novelty, *, int? dst_dtype=None")
