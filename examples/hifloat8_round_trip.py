"""Cast a few values to HiFloat8 and back, with the installed amct_ops wheel."""

import sys

import torch
from amct_ops.hifloat8_cast import decode_from_hifloat8, encode_to_hifloat8

# Each value with its code and what that stands for: ties go away from zero, and overflow saturates.
CASES = [
    (1.0, 0x08, 1.0),
    (-1.0, 0x88, -1.0),
    (1.0625, 0x09, 1.125),
    (3.0, 0x14, 3.0),
    (18.0, 0x41, 20.0),
    (240.0, 0x60, 256.0),
    (40960.0, 0x6E, 32768.0),
]


def main() -> None:
    values = torch.tensor([value for value, _, _ in CASES], dtype=torch.float16)
    codes = encode_to_hifloat8(values)
    decoded = decode_from_hifloat8(codes, torch.float16)
    found = list(zip(values.tolist(), codes.tolist(), decoded.tolist(), strict=True))
    print("HiFloat8 round trip\n   float16  code   decoded")
    for value, code, back in found:
        print(f"{value:10g}  0x{code:02X}  {back:8g}")
    if found != CASES:
        sys.exit("these are not the right values")


if __name__ == "__main__":
    main()
