"""Runs one of gpu_check's jobs in PyTorch, and prints JSON."""

import argparse
import importlib.util
import json

import torch
from pytorch_gpt import HALVES, PRESETS, median_ms, step_ms, training_ms
from torch import Tensor
from torch.nn import functional


def step_figures(took_ms: float, tokens: int, device: str) -> dict[str, float]:
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else 0
    return {"step_ms": took_ms, "tokens_per_s": 1000 * tokens / took_ms, "peak_bytes": peak}


def gpt(asked: argparse.Namespace) -> dict[str, float]:
    preset = PRESETS[asked.model]
    took = step_ms(preset, asked.precision, asked.steps, asked.device, asked.compile)
    return step_figures(took, preset.batch * preset.length, asked.device)


def lora(asked: argparse.Namespace) -> dict[str, float]:
    """Empty if the libraries are missing."""
    if not all(importlib.util.find_spec(name) for name in ("peft", "transformers")):
        return {}
    from peft import LoraConfig, get_peft_model
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.from_pretrained(asked.model)
    with torch.device(asked.device):
        base = AutoModelForCausalLM.from_config(config, dtype=HALVES[asked.precision])
        model = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")).train()
        tokens = torch.randint(config.vocab_size, (1, config.max_position_embeddings))

    def loss() -> Tensor:
        return model(tokens, labels=tokens, use_cache=False).loss

    took = training_ms(loss, model, asked.precision, asked.steps, asked.device)
    return step_figures(took, tokens.numel(), asked.device)


def attention(asked: argparse.Namespace) -> dict[str, float]:
    """FLOP/s, with the shape and the count of kernels.cpp."""
    shape = (16, 12, 1024, 64) if asked.device == "cuda" else (1, 1, 1024, 64)
    inputs = [torch.randn(shape, dtype=HALVES[asked.precision], device=asked.device).requires_grad_() for _ in "qkv"]

    def forward() -> Tensor:
        return functional.scaled_dot_product_attention(*inputs, is_causal=True)

    output = forward()
    seed = torch.ones_like(output)
    forward_ms = median_ms(torch.no_grad()(forward), asked.steps, asked.device)
    backward_ms = median_ms(lambda: torch.autograd.grad(output, inputs, seed, True), asked.steps, asked.device)
    product = 1000 * output.numel() * shape[2]
    return {"forward": 2 * product / forward_ms, "backward": 5 * product / backward_ms}


def main() -> None:
    jobs = {"gpt": gpt, "lora": lora, "attention": attention}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--model", default="gpt2", help="a preset, or for lora a folder with a config.json")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--precision", choices=HALVES, default="bf16")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--compile", action="store_true")
    asked = parser.parse_args()
    print(json.dumps(jobs[asked.job](asked)))


if __name__ == "__main__":
    main()
