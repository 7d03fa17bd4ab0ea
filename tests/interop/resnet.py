"""Checks the ResNet-18 of examples/resnet.h against timm's, on its pretrained weights, which it downloads.

./run build && pip install torch timm && apt install dataset-fashion-mnist
python tests/interop/resnet.py [--lr 1e-4]

Training from these weights magnifies rounding errors, the more the higher the rate. So each difference is shown
beside PyTorch's own, between FP32 and FP64.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
from copy import deepcopy
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

PROGRAM = Path(__file__).parents[2] / "build/bin/halftape_resnet_steps"
DATA = Path("/usr/share/datasets/fashion-mnist")
STEPS, BATCH, SIZE = 5, 8, 224
LIMITS = {
    "pretrained logits": 1e-4,
    "losses": 1e-3,
    "parameters": 1e-3,
    "running statistics, relatively": 1e-3,
    # Small steps would meet the limit on the parameters even if they were wrong.
    "whole update, relatively": 0.1,
}

State = dict[str, Tensor]


def read_idx(name: str, *shape: int) -> Tensor:
    with gzip.open(DATA / name) as file:
        file.seek(4 + 4 * len(shape))
        return torch.tensor(list(file.read(torch.Size(shape).numel()))).reshape(shape)


def batches() -> tuple[Tensor, Tensor]:
    """Real pictures, in colour by their noise, which also breaks the ties of their flat backgrounds."""
    grey = read_idx("train-images-idx3-ubyte.gz", STEPS * BATCH, 28, 28).unsqueeze(1) / 64 - 1
    images = functional.interpolate(grey, SIZE, mode="bilinear") + 0.1 * torch.randn(len(grey), 3, SIZE, SIZE)
    labels = read_idx("train-labels-idx1-ubyte.gz", STEPS * BATCH)
    return images.unflatten(0, (STEPS, BATCH)), labels.reshape(STEPS, BATCH)


def in_halftape(head: torch.nn.Module, images: Tensor, labels: Tensor, lr: float) -> State:
    inputs = {"images": images, "labels": labels, "lr": torch.tensor(lr, dtype=torch.float64)}
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder) / "in.safetensors", Path(folder) / "out.safetensors"
        save_file(inputs | head.state_dict(prefix="fc."), given)
        subprocess.run([PROGRAM, given, result], check=True)
        return load_file(result)


def in_timm(model: torch.nn.Module, head: torch.nn.Module, images: Tensor, labels: Tensor, lr: float) -> State:
    with torch.no_grad():
        pretrained = model.eval()(images[0])
    model.fc = head
    model.train()
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9)
    losses = []
    for x, y in zip(images, labels, strict=True):
        loss = functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    with torch.no_grad():
        after = model.eval()(images[0])
    return {**model.state_dict(), "pretrained": pretrained, "after": after, "losses": torch.stack(losses)}


def errors(ours: State, theirs: State, start: State) -> dict[str, float]:
    """`start` has the parameters before the steps."""

    def distance(name: str) -> float:
        return float((ours[name] - theirs[name]).abs().max())

    def update(state: State) -> Tensor:
        return torch.cat([(state[name] - value).flatten() for name, value in start.items()])

    buffers = [name for name in theirs if "running_" in name or "num_batches" in name]
    return {
        "pretrained logits": distance("pretrained"),
        "losses": distance("losses"),
        "parameters": max(map(distance, start)),
        "running statistics, relatively": max(
            distance(name) / max(float(theirs[name].abs().max()), 1) for name in buffers
        ),
        "whole update, relatively": float((update(ours) - update(theirs)).norm() / update(theirs).norm()),
        "logits after the steps": distance("after"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lr", type=float, default=1e-4)
    lr = parser.parse_args().lr
    torch.manual_seed(0)
    images, labels = batches()
    head = torch.nn.Linear(512, 10)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    start = {name: value.detach() for name, value in (*model.named_parameters(), *head.named_parameters("fc"))}
    ours = in_halftape(head, images, labels, lr)
    theirs, exact = (
        in_timm(deepcopy(model).to(dtype), deepcopy(head).to(dtype), images.to(dtype), labels, lr)
        for dtype in (torch.float32, torch.float64)
    )
    if ours.keys() != theirs.keys():
        sys.exit(f"FAILED: only one of the two has {sorted(ours.keys() ^ theirs.keys())}")
    found, own = errors(ours, theirs, start), errors(theirs, exact, start)
    failed = [what for what, limit in LIMITS.items() if not found[what] <= limit]
    for what, error in found.items():
        verdict = "FAILED" if what in failed else "ok" if what in LIMITS else "note"
        print(f"{verdict}: the {what}: off by {error:.2g}; PyTorch's FP32 is {own[what]:.2g} from its FP64")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
