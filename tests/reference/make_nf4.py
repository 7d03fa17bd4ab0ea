"""Writes ../fixtures/nf4.safetensors: a random matrix, and the NF4 that bitsandbytes makes of it.

Run it from any folder with torch and bitsandbytes: python make_nf4.py
"""

from pathlib import Path

import torch
from bitsandbytes import functional
from safetensors.torch import save_file

# An odd count of values, in two groups of blocks. Blocks cross rows, and the last is short.
ROWS, COLUMNS = 131, 127

torch.manual_seed(0)
matrix = (torch.randn(ROWS, COLUMNS) * torch.rand(ROWS, 1) * 0.1).bfloat16()
matrix[5:7] = 0
codes, state = functional.quantize_4bit(matrix.float(), blocksize=64, compress_statistics=True, quant_type="nf4")
tensors = {
    "matrix": matrix,
    "codes": codes.flatten(),
    "scale_codes": state.absmax,
    "group_scales": state.state2.absmax,
    "mean": state.offset.reshape(1),
    "levels": state.code,
    "scale_levels": state.state2.code,
    "decoded_last_rows": functional.dequantize_4bit(codes, state)[-8:].clone(),
}
save_file(tensors, Path(__file__).parent.parent / "fixtures/nf4.safetensors")
