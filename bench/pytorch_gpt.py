"""halftape's GPT and training step, as a user of PyTorch would write them."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

WARMUP_STEPS = 2
HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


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


def median_ms(work: Callable[[], object], runs: int, device: str) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[WARMUP_STEPS:])


def training_ms(loss_of: Callable[[], Tensor], model: nn.Module, precision: str, steps: int, device: str) -> float:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=precision == "fp16")

    def step() -> None:
        with torch.autocast(device, HALVES.get(precision), enabled=precision in HALVES):
            loss = loss_of()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(trained, 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        loss.item()

    return median_ms(step, steps, device)


def step_ms(preset: Preset, precision: str, steps: int, device: str = "cpu", compiled: bool = False) -> float:
    model = Gpt(preset).to(device)
    call = torch.compile(model) if compiled else model
    shape = (2, preset.batch, preset.length)
    return training_ms(lambda: call(*torch.randint(preset.vocab, shape).to(device)), model, precision, steps, device)
