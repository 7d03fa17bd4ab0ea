"""Checks halftape against the real GPT-2, transformers, safetensors and TensorBoard. It downloads the model.

./run build && pip install torch transformers tensorboard
python tests/interop/check.py [openai-community/gpt2]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).parents[2]
BATCH, LENGTH, STEPS, LR = 2, 64, 10, 1e-4


def require(condition: bool, claim: str) -> None:
    print(f"{'ok' if condition else 'FAILED'}: {claim}", flush=True)
    if not condition:
        sys.exit(1)


def run(*command: object) -> str:
    return subprocess.run([str(part) for part in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def train(*flags: object) -> dict[str, Any]:
    return json.loads(run(ROOT / "build/bin/halftape", "train", "--json", *flags))


def both_logits(folder: Path, tokens: Tensor, work: Path) -> tuple[dict[str, Tensor], torch.nn.Module]:
    model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    require(not loading["missing_keys"], f"transformers finds every weight in {folder.name}")
    save_file({"tokens": tokens}, work / "in.safetensors")
    run(ROOT / "build/bin/halftape_logits", folder, work / "in.safetensors", work / "out.safetensors")
    return load_file(work / "out.safetensors"), model.eval().requires_grad_(False)


def check_pretrained_logits(folder: Path, tokens: Tensor, work: Path) -> None:
    ours, model = both_logits(folder, tokens, work)
    error = (ours["logits"] - model(tokens).logits).abs().max()
    require(error < 1e-3, f"its logits differ from ours by {error:.1e}")
    check_layouts(ours, tokens)


def check_tuned_logits(folder: Path, tokens: Tensor, work: Path) -> None:
    """After tuning, transformers' own FP32 rounding can pass 1e-3, so both are compared with its FP64."""
    ours, model = both_logits(folder, tokens, work)
    theirs = model(tokens).logits
    exact = model.double()(tokens).logits
    our_error, their_error = ((logits - exact).abs().max() for logits in (ours["logits"], theirs))
    require(our_error < max(1e-3, their_error), f"from FP64, we are {our_error:.1e} and it is {their_error:.1e}")


def check_layouts(ours: dict[str, Tensor], tokens: Tensor) -> None:
    expected = {"transposed": tokens.T, "scalar": tokens.sum(), "bf16": tokens.bfloat16(), "mask": tokens > 300}
    expected["empty"] = torch.zeros(0, 3)
    same = all(ours[name].dtype == value.dtype and ours[name].equal(value) for name, value in expected.items())
    require(same, "safetensors reads our views, scalars and types")


def loss_of(model: torch.nn.Module, tokens: Tensor, index: int) -> Tensor:
    window = tokens[index * BATCH * LENGTH :][: BATCH * LENGTH + 1]
    return functional.cross_entropy(model(window[:-1].view(BATCH, LENGTH)).logits.flatten(0, 1), window[1:])


def pytorch_losses(folder: Path, tokens: Tensor) -> list[float]:
    model = AutoModelForCausalLM.from_pretrained(folder).eval()
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2]},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, LR, betas=(0.9, 0.95), weight_decay=0.1)
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model, tokens, step)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    return losses


def check_training(source: Path, data: Path, tokens: Tensor, out: Path) -> None:
    flags = f"--batch {BATCH} --seq {LENGTH} --lr {LR} --precision fp32 --schedule constant --no-shuffle".split()
    first = train("--model", source, "--data", data, *flags, "--steps", 4, "--out", out)
    second = train("--resume", out, "--steps", STEPS, "--val-data", data, "--val-batches", 1)
    losses = first["losses"] + second["losses"]
    error = max(abs(ours - theirs) for ours, theirs in zip(losses, pytorch_losses(source, tokens), strict=True))
    require(error < 1e-3, f"{STEPS} AdamW steps, with a resume among them, differ from PyTorch's by {error:.1e}")

    with torch.no_grad():
        error = abs(loss_of(AutoModelForCausalLM.from_pretrained(out).eval(), tokens, 0) - second["val_loss"])
    require(error < 1e-3, f"the saved model's loss in transformers differs from our validation loss by {error:.1e}")
    same = AutoTokenizer.from_pretrained(out).encode("Hi é") == AutoTokenizer.from_pretrained(source).encode("Hi é")
    require(same, "the tokenizer came along")

    events = EventAccumulator(str(out / "tensorboard")).Reload()
    logged = [(event.step, event.value) for event in events.Scalars("loss")]
    require(logged == list(enumerate(losses, 1)), f"TensorBoard reads the losses, among {events.Tags()['scalars']}")


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
    wanted = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*", "vocab.json", "merges.txt"]
    source = Path(snapshot_download(name, allow_patterns=wanted))
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        data = ROOT / "docs/architecture.md"
        tokens = torch.tensor(AutoTokenizer.from_pretrained(source).encode(data.read_text()))
        rows = tokens[: BATCH * LENGTH].view(BATCH, LENGTH)
        check_pretrained_logits(source, rows, work)
        check_training(source, data, tokens, work / "tuned")
        check_tuned_logits(work / "tuned", rows, work)


if __name__ == "__main__":
    main()
