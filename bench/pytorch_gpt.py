"""halftape's GPT and training step, as a user of PyTorch would write them. Run alone, it prints JSON."""

import argparse
import json
import statistics
import time
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

WARMUP_STEPS = 2


class Preset(NamedTuple):
    layers: int
    width: int
    heads: int
    length: int
    batch: int
    vocab: int


PRESETS = {
    "tiny": Preset(4, 128, 4, 128, 16, 256),
    "small": Preset(6, 384, 6, 256, 8, 256),
    "gpt2": Preset(12, 768, 12, 1024, 8, 50257),
}


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        # As in nanoGPT, the vocabulary is padded so that the head runs on tensor cores.
        self.wte = nn.Embedding(-(-preset.vocab // 64) * 64, preset.width)
        self.wpe = nn.Embedding(preset.length, preset.width)
        nn.init.normal_(self.wte.weight, std=0.02)
        blocks = (Block(preset.width, preset.heads) for _ in range(preset.layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(preset.width))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        logits = functional.linear(self.body(self.wte(inputs) + self.wpe.weight), self.wte.weight)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def step_ms(preset: Preset, precision: str, steps: int, device: str = "cpu", compiled: bool = False) -> float:
    model = Gpt(preset).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    loss_of = torch.compile(model) if compiled else model
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        inputs, targets = torch.randint(preset.vocab, (2, preset.batch, preset.length)).to(device)
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            loss = loss_of(inputs, targets)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[WARMUP_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=PRESETS, default="gpt2")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    preset = PRESETS[arguments.model]
    took = step_ms(preset, "bf16", arguments.steps, arguments.device, arguments.compile)
    peak = torch.cuda.max_memory_allocated() if arguments.device == "cuda" else 0
    print(json.dumps({"step_ms": took, "tokens_per_s": 1000 * preset.batch * preset.length / took, "peak_bytes": peak}))


if __name__ == "__main__":
    main()
