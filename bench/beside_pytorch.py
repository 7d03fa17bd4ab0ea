"""Times a CPU training step of halftape and of PyTorch in turns, and prints the medians.

Needs PyTorch and a built program: python bench/beside_pytorch.py
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

PROGRAM = Path(__file__).resolve().parents[1] / "build/bin/halftape"
VOCAB = 256
# Layers, width, heads, sequence, batch, and the steps in one turn.
PRESETS = {"tiny": (4, 128, 4, 128, 16, 22), "small": (6, 384, 6, 256, 8, 5)}
WARMUP_STEPS = 2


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


def pytorch_step_ms(model_name: str, precision: str) -> float:
    layers, width, heads, length, batch, steps = PRESETS[model_name]
    wte, wpe = nn.Embedding(VOCAB, width), nn.Embedding(length, width)
    nn.init.normal_(wte.weight, std=0.02)
    body = nn.Sequential(*(Block(width, heads) for _ in range(layers)), nn.LayerNorm(width))
    parameters = [wte.weight, wpe.weight, *body.parameters()]
    optimizer = torch.optim.AdamW(parameters, lr=1e-4, fused=True)
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        tokens = torch.randint(VOCAB, (batch, length + 1))
        with torch.autocast("cpu", enabled=precision == "bf16"):
            logits = functional.linear(body(wte(tokens[:, :-1]) + wpe.weight), wte.weight)
            loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        optimizer.zero_grad()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[WARMUP_STEPS:])


def halftape_step_ms(model_name: str, precision: str) -> float:
    flags = f"--model {model_name} --precision {precision} --steps {PRESETS[model_name][-1]}"
    command = [str(PROGRAM), "train", "--device=cpu", "--sample=0", "--json", *flags.split()]
    return float(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["step_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--precision", nargs="+", choices=["fp32", "bf16"], default=["fp32", "bf16"])
    arguments = parser.parse_args()
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, ms a step")
    print(f"{'':12}{'halftape':>10}{'PyTorch':>10}")
    for model_name in PRESETS:
        for precision in arguments.precision:
            turns = [
                (halftape_step_ms(model_name, precision), pytorch_step_ms(model_name, precision))
                for _ in range(arguments.turns)
            ]
            ours, theirs = (statistics.median(times) for times in zip(*turns, strict=True))
            print(f"{model_name:6}{precision:6}{ours:10.1f}{theirs:10.1f}")


if __name__ == "__main__":
    main()
