"""Measures a LoRA step and generation on the CPU beside transformers and PEFT, in turns, each in its own process.

Needs torch, transformers, peft and `./run build`, and downloads the model: python bench/fine_tune_beside_peft.py
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = ROOT / "build/bin/halftape"
LENGTH, STEPS, NEW_TOKENS = 512, 5, 128
PROMPT = "Here is a long story about the sea. Once upon a time"


def measured(*command: object) -> tuple[dict[str, Any], float]:
    """What it printed, and its peak resident MiB."""
    process = subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout is not None
    output = process.stdout.read()
    return json.loads(output), os.wait4(process.pid, 0)[2].ru_maxrss / 1024


def ours(model: str, task: str) -> tuple[float, float]:
    common = ["--model", model, "--device=cpu", "--precision=fp32", "--json"]
    if task == "generate":
        result, memory = measured(PROGRAM, "generate", *common, "--prompt", PROMPT, "--max-tokens", NEW_TOKENS)
        return 1000 / result["tokens_per_s"], memory
    recompute = "all" if task == "checkpointed step" else "none"
    flags = ["--lora=8", f"--seq={LENGTH}", f"--steps={STEPS}", "--sample=0", f"--recompute={recompute}"]
    result, memory = measured(PROGRAM, "train", *common, *flags)
    return result["step_ms"], memory


def theirs(model: str, task: str) -> tuple[float, float]:
    result, memory = measured(sys.executable, __file__, "--model", model, "--peer", task)
    return result["ms"], memory


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def run_peer(name: str, task: str) -> float:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if task == "generate":
        prompt = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
        options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "do_sample": False}
        return milliseconds(lambda: model.generate(**prompt, **options)) / NEW_TOKENS
    if task == "checkpointed step":
        model.gradient_checkpointing_enable({"use_reentrant": False})
    adapted = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")).train()
    trained = [parameter for parameter in adapted.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, fused=True)
    tokens = torch.randint(model.config.vocab_size, (1, LENGTH))

    def step() -> None:
        adapted(tokens, labels=tokens, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()

    return statistics.median([milliseconds(step) for _ in range(STEPS)][2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        print(json.dumps({"ms": run_peer(arguments.model, arguments.peer)}))
        return
    for task in ("step", "checkpointed step", "generate"):
        turns = [(*ours(arguments.model, task), *theirs(arguments.model, task)) for _ in range(arguments.turns)]
        medians = [statistics.median(values) for values in zip(*turns, strict=True)]
        print("{}: halftape {:.1f} ms and {:.0f} MiB; the peer {:.1f} ms and {:.0f} MiB".format(task, *medians))


if __name__ == "__main__":
    main()
