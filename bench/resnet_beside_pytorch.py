"""Times ResNet-18's FP32 training step on the CPU, here and in PyTorch in turns, and prints medians.

Needs PyTorch, timm and `./run build`: python bench/resnet_beside_pytorch.py
"""

import argparse
import statistics
import subprocess
from functools import partial
from timeit import repeat

import timm
import torch
from beside_pytorch import BIN, in_turns
from torch.nn import functional

WARM_UP = 2


def our_step_ms(batch: int, size: int, steps: int) -> float:
    command = [str(part) for part in (BIN / "halftape_bench_resnet", batch, size, WARM_UP + steps)]
    times = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return statistics.median(map(float, times[WARM_UP:]))


def pytorch_step_ms(batch: int, size: int, steps: int, layout: torch.memory_format) -> float:
    model = timm.create_model("resnet18", zero_init_last=False).to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    images = torch.randn(batch, 3, size, size).contiguous(memory_format=layout)
    labels = torch.randint(1000, (batch,))

    def step() -> None:
        functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return 1000 * statistics.median(repeat(step, number=1, repeat=WARM_UP + steps)[WARM_UP:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("batch", 16), ("size", 224), ("steps", 3), ("turns", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    flags = parser.parse_args()
    job = flags.batch, flags.size, flags.steps
    ours, theirs, channels_last = in_turns(
        flags.turns,
        partial(our_step_ms, *job),
        partial(pytorch_step_ms, *job, torch.contiguous_format),
        partial(pytorch_step_ms, *job, torch.channels_last),
    )
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"ResNet-18 at {flags.batch} x 3 x {flags.size} x {flags.size}, FP32: {ours:.0f} ms")
    print(f"PyTorch {theirs:.0f} ms: {theirs / ours:.2f} times its speed")
    print(f"PyTorch with channels last {channels_last:.0f} ms: {channels_last / ours:.2f} times its speed")


if __name__ == "__main__":
    main()
