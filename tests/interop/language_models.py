"""Checks fine-tuning against transformers and PEFT, on the fixtures' families and a real model, which it downloads.

./run build && pip install torch transformers peft
python tests/interop/language_models.py [HuggingFaceTB/SmolLM2-135M-Instruct]
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy
import torch
from peft import AutoPeftModelForCausalLM, PeftModel
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import Module
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "tests/reference"))
from make_language_models import FAMILIES, MODELS, training_losses  # noqa: E402

STEPS, BATCH = 5, 2


def require(condition: bool, claim: str) -> None:
    print(f"{'ok' if condition else 'FAILED'}: {claim}", flush=True)
    if not condition:
        sys.exit(1)


def halftape(*arguments: object) -> dict[str, Any]:
    command = [str(part) for part in (ROOT / "build/bin/halftape", *arguments, "--json")]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def load(name: object) -> Module:
    model, loading = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    if loading["missing_keys"] or loading["unexpected_keys"]:
        sys.exit(f"FAILED: transformers finds other weights in {name}: {loading}")
    return model


def with_adapter(name: object, adapter: Path) -> Module:
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # Such as for a key that it does not know or misses.
        return PeftModel.from_pretrained(load(name), adapter, is_trainable=True)


def check_training(name: object, tokens: Tensor, length: int, lr: float, work: Path) -> None:
    data = work / "tokens.npy"
    numpy.save(data, tokens[: STEPS * BATCH * length + 1].numpy())
    rows = tokens.unfold(0, length + 1, length)[: STEPS * BATCH].reshape(STEPS, BATCH, -1)
    sizes = ["--data", data, "--batch", BATCH, "--seq", length, "--precision", "fp32"]
    job = ["train", "--model", name, *sizes, "--schedule", "constant", "--no-shuffle", "--sample", 0, "--overwrite"]

    def compare(kind: str, flags: list[object], start: Module) -> None:
        ours = halftape(*job, "--lr", lr, "--steps", STEPS, "--out", work / kind, *flags)["losses"]
        error = (torch.tensor(ours) - training_losses(start, rows, lr)).abs().max()
        require(error < 2e-4, f"{name}, {kind}: {STEPS} losses differ by {error:.1e}")

    compare("full", [], load(name))
    halftape(*job, "--lora", 4, "--lr", 0, "--steps", 1, "--out", work / "start")
    compare("lora", ["--adapter", work / "start"], with_adapter(name, work / "start"))
    halftape("merge", "--model", work / "lora", "--out", work / "merged", "--overwrite")

    every_row = rows.flatten(0, 1)
    for kind in ("full", "lora", "merged"):
        model = with_adapter(name, work / kind) if kind == "lora" else load(work / kind)
        theirs = training_losses(model, every_row[None], 0)[0]
        error = abs(theirs - halftape("eval", "--model", work / kind, *sizes)["loss"])
        require(error < 2e-4, f"{name}, {kind}: they load it, and their loss differs by {error:.1e}")


def check_chats(name: str, work: Path) -> None:
    data = work / "chat.jsonl"
    data.write_text("".join((ROOT / "examples/chat.jsonl").read_text().splitlines(keepends=True)[::10]))
    halftape("train", "--model", name, "--data", data, "--lora", 8, "--sample", 0, "--out", work / "chat")
    tokenizer = AutoTokenizer.from_pretrained(work / "chat")
    adapted = AutoPeftModelForCausalLM.from_pretrained(work / "chat", dtype=torch.float32)
    for source, model in [(name, load(name)), (work / "chat", adapted)]:
        for question in ["Hello", "Why is the sky blue?"]:
            ours = halftape("generate", "--model", source, "--chat", "--prompt", question, "--max-tokens", 40)
            prompt = tokenizer.apply_chat_template(
                [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
            )
            theirs = model.generate(**prompt, max_new_tokens=40, do_sample=False)[0].tolist()
            require(ours["prompt_tokens"] + ours["tokens"] == theirs, f"the same greedy tokens: {ours['text']!r}")

    total, count = 0.0, 0
    with torch.no_grad():
        for row in halftape("tokenize", "--model", name, "--data", data)["rows"]:
            learnt = sum(label != -100 for label in row["labels"][1:])
            total += learnt * adapted(torch.tensor([row["tokens"]]), labels=torch.tensor([row["labels"]])).loss.item()
            count += learnt
    ours = halftape("eval", "--model", work / "chat", "--data", data)
    error = abs(ours["loss"] - total / count)
    require(error < 2e-4 and ours["tokens"] == count, f"packed chats differ from each alone by {error:.1e}")


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for family in FAMILIES:
            tokens = load_file(MODELS / family / "expected.safetensors")["rows"].flatten()
            check_training(MODELS / family, tokens, 12, 1e-2, work)
        rows = halftape("tokenize", "--model", name, "--data", ROOT / "examples/chat.jsonl")["rows"]
        check_training(name, torch.tensor([token for row in rows for token in row["tokens"]]), 48, 1e-4, work)
        check_chats(name, work)


if __name__ == "__main__":
    main()
