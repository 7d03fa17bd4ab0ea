"""Counts the launches, bytes and modelled time of a training step's parts, under a CUDA simulator.

Usage: count_blocks.py SIMULATOR [PROGRAM]. A part is the difference between two models, and includes its update.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

PROGRAM = sys.argv[2] if len(sys.argv) > 2 else "build/bin/halftape"
# The blocks of SmolLM2-135M.
LLAMA = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 256,
    "max_position_embeddings": 1024,
}


def count(flags: str) -> Counter[str]:
    with tempfile.NamedTemporaryFile() as report:
        job = f"{PROGRAM} train --precision bf16 --sample 0 --no-cuda-graph {flags}"
        subprocess.run([sys.argv[1], "--report", report.name, *job.split()], check=True, capture_output=True)
        kernels = json.loads(Path(report.name).read_text())["kernels"]
    totals: Counter[str] = Counter()
    for name, counters in kernels.items():
        totals["launches"] += counters["launches"]
        totals["MB in matmuls" if "cublas" in name else "MB elsewhere"] += counters["dram_bytes"] // 10**6
        totals["modelled H100 µs"] += round(counters["modelled_h100_us"])
    return totals


def one_step(flags: str) -> Counter[str]:
    return count(f"{flags} --steps 2") - count(f"{flags} --steps 1")


def save_llama(folder: Path, layers: int) -> Path:
    (folder / "config.json").write_text(json.dumps(LLAMA))
    out = folder / f"llama-{layers}"
    job = f"{PROGRAM} train --model {folder} --from-scratch --layers {layers} --seq 8 --steps 1 --sample 0 --out {out}"
    subprocess.run(job.split(), check=True, capture_output=True)
    return out


def main() -> None:
    gpt2 = "--model gpt2 --batch 1 --vocab 256 --layers"
    print("GPT-2 block", dict(one_step(f"{gpt2} 2") - one_step(f"{gpt2} 1")), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        one, two = (f"--model {save_llama(Path(folder), layers)} --seq 1024" for layers in (1, 2))
        for name, flags in (("Llama block", ""), ("with LoRA", "--lora 8")):
            print(name, dict(one_step(f"{two} {flags}") - one_step(f"{one} {flags}")), flush=True)
    head = "--model gpt2 --layers 1 --batch 16 --seq 128 --vocab"
    print("GPT-2 head", dict(one_step(f"{head} 50257") - one_step(f"{head} 256")), flush=True)
    narrow = f"--residual bf16 {gpt2}"
    print("GPT-2 block, BF16 stream", dict(one_step(f"{narrow} 2") - one_step(f"{narrow} 1")))


if __name__ == "__main__":
    main()
