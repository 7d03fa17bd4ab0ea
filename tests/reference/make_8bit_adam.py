"""Writes ../fixtures/adam_8bit.safetensors: the dynamic maps of bitsandbytes, and three steps of its AdamW8bit.

Run it from any folder with torch, safetensors and bitsandbytes 0.51: python make_8bit_adam.py
"""

from pathlib import Path

import torch
from bitsandbytes.backends.cpu import ops as cpu_ops
from bitsandbytes.optim import AdamW8bit
from safetensors.torch import save_file
from torch import Tensor

COUNT = 4203


def wave(phase: int) -> Tensor:
    """The same as wave() in tests/support/tensors.cpp."""
    return 0.5 * torch.sin(0.7 * torch.arange(COUNT, dtype=torch.float64) + phase)


def quantize_exactly(values: Tensor, levels: Tensor, scales: Tensor, codes: Tensor, block: int) -> None:
    """The portable kernel of bitsandbytes. Its CPU kernel can miss the nearest of the small levels by several."""
    portable = torch._C.DispatchKey.CompositeExplicitAutograd
    new_codes, new_scales = torch.ops.bitsandbytes.quantize_blockwise.default._op_dk(portable, values, levels, block)
    codes.copy_(new_codes)
    scales.copy_(new_scales)


def main() -> None:
    cpu_ops._quant_blockwise_fp32_direct = quantize_exactly
    weight = wave(0).float().requires_grad_()
    optimizer = AdamW8bit([weight], lr=0.01, betas=(0.9, 0.95), weight_decay=0.1)
    for step in range(1, 4):
        # The magnitudes in a block span two decades, and their squares four.
        weight.grad = ((wave(step) + 0.75) * wave(0).sign() * torch.exp(4 * wave(9))).float()
        optimizer.step()
    state = optimizer.state[weight]
    tensors = {
        "signed_map": state["qmap1"],
        "unsigned_map": state["qmap2"],
        "weight": weight.detach(),
        "first_moment": state["state1"],
        "second_moment": state["state2"],
        "scales": torch.stack([state["absmax1"], state["absmax2"]], 1),
    }
    save_file(tensors, Path(__file__).parent.parent / "fixtures/adam_8bit.safetensors")


if __name__ == "__main__":
    main()
