"""Measures the CPU back end against its peers in turns, and prints medians. It takes about five minutes.

Needs PyTorch and `./run build`: python bench/beside_pytorch.py
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import repeat
from typing import Any

import torch
from pytorch_gpt import PRESETS, step_ms
from torch.utils import cpp_extension

BENCH = Path(__file__).resolve().parent
BIN = BENCH.parent / "build/bin"
STEPS = {"tiny": 14, "small": 5}

Json = dict[str, Any]
Measure = Callable[[], float]


def output_of(*command: object) -> Json:
    return json.loads(subprocess.run([str(part) for part in command], capture_output=True, check=True).stdout)


def halftape(command: str, flags: str) -> Json:
    return output_of(BIN / "halftape", command, "--device=cpu", "--sample=0", "--json", *flags.split())


def our_step_ms(flags: str) -> float:
    return float(halftape("train", flags)["step_ms"])


def benchmark(name: str, field: str) -> float:
    flags = [f"--benchmark_filter=^{name}/real_time", "--benchmark_format=json", "--benchmark_min_time=0.3"]
    return float(output_of(BIN / "halftape_bench", *flags)["benchmarks"][0][field])


def in_turns(turns: int, *measures: Measure) -> list[float]:
    rounds = [[measure() for measure in measures] for _ in range(turns)]
    return [statistics.median(values) for values in zip(*rounds, strict=True)]


def pytorch_matmul_rate() -> float:
    """The best FLOP/s of a few large products."""
    a = torch.randn(2048, 2048)
    return 2 * 2048**3 / min(repeat(lambda: a @ a, number=1, repeat=3))


def steps(turns: int) -> None:
    for model, count in STEPS.items():
        flags = f"--model {model} --steps {count} --precision"
        fp32, peer_fp32, our_rate, peer_rate = in_turns(
            turns,
            partial(our_step_ms, f"{flags} fp32"),
            partial(step_ms, PRESETS[model], "fp32", count),
            partial(benchmark, "linear_layer/f32", "FLOP/s"),
            pytorch_matmul_rate,
        )
        limit = max(our_rate, peer_rate)
        share = halftape("plan", f"{flags} fp32")["matmul_flops"] / limit / (fp32 / 1000)
        print(f"{model} FP32: {fp32:.0f} ms, PyTorch {peer_fp32:.0f} ms: {peer_fp32 / fp32:.2f} times its speed")
        print(f"{model} FP32: {share:.0%} of the matmul limit, {limit / 1e9:.0f} GFLOP/s")
        print(f"a large product: {our_rate / 1e9:.0f} GFLOP/s, PyTorch {peer_rate / 1e9:.0f}")


def halves(turns: int) -> None:
    """Without AVX512-BF16, PyTorch takes many minutes over this."""
    for model, count in STEPS.items():
        flags = f"--model {model} --steps {count} --precision"
        fp32, bf16, fp16, peer_bf16 = in_turns(
            turns,
            *(partial(our_step_ms, f"{flags} {precision}") for precision in ("fp32", "bf16", "fp16")),
            partial(step_ms, PRESETS[model], "bf16", count),
        )
        print(f"{model} BF16: {bf16:.0f} ms, {bf16 / fp32:.2f} of our FP32 time; PyTorch {peer_bf16:.0f} ms")
        print(f"{model} FP16: {fp16:.0f} ms, {fp16 / fp32:.2f} of our FP32 time")


def pytorch_lstm_ms(length: int, batch: int, inputs: int, width: int, layers: int) -> float:
    model = torch.nn.LSTM(inputs, width, layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    x, target = torch.randn(length, batch, inputs), torch.randn(length, batch, width)

    def step() -> None:
        torch.nn.functional.mse_loss(model(x)[0], target).backward()
        optimizer.step()
        optimizer.zero_grad()

    return 1000 * statistics.median(repeat(step, number=1, repeat=9))


def our_lstm_ms(*sizes: int) -> float:
    return float(output_of(BIN / "halftape_bench_lstm", *sizes)["ms"])


def lstm(turns: int) -> None:
    for sizes in ((1000, 16, 32, 128, 1), (200, 32, 128, 256, 2), (100, 64, 512, 512, 2), (35, 20, 650, 650, 2)):
        ours, theirs = in_turns(turns, partial(our_lstm_ms, *sizes), partial(pytorch_lstm_ms, *sizes))
        name = "LSTM of length {}, batch {}, {} to {}, {} layers".format(*sizes)
        print(f"{name}: {ours:.0f} ms, PyTorch {theirs:.0f} ms: {theirs / ours:.2f} times its speed")


def casts(turns: int) -> None:
    types = ("f32", "f16", "bf16")
    names = ["plain_copy", *(f"cast/{a}_to_{b}" for a in types for b in types if a != b)]
    rates = in_turns(turns, *(partial(benchmark, name, "bytes_per_second") for name in names))
    for name, rate in zip(names, rates, strict=True):
        print(f"{name}: {rate / 2**30:.1f} GiB/s, {rate / rates[0]:.0%} of memcpy")


def overhead(turns: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        peer = Path(folder) / "peer"
        command = ["g++", "-std=c++20", "-O2", str(BENCH / "libtorch_overhead.cpp"), "-o", str(peer)]
        command += [f"-I{path}" for path in cpp_extension.include_paths()]
        libraries = [Path(sys.prefix) / "lib", *cpp_extension.library_paths()]  # The first is where conda has them.
        command += [flag for path in libraries for flag in (f"-L{path}", f"-Wl,-rpath,{path}")]
        subprocess.run([*command, "-ltorch_cpu", "-lc10", "-Wl,--allow-shlib-undefined"], check=True)
        ours, theirs = in_turns(
            turns,
            lambda: 1e6 * benchmark("tiny_ops/forward_and_backward/1000", "per_op"),
            lambda: output_of(peer)["us"],
        )
    print(f"one tiny op: {ours:.2f} us, LibTorch {theirs:.2f} us: {theirs / ours:.1f} times its speed")


def scaling(turns: int) -> None:
    step = "--steps 8 --precision fp32"
    for name, measure, size in [
        ("layers", lambda n: our_step_ms(f"{step} --layers {n}"), 2),
        ("batch", lambda n: our_step_ms(f"{step} --batch {n}"), 8),
        ("tape", lambda n: benchmark(f"tiny_ops/forward_and_backward/{n}", "real_time"), 1000),
        ("tape", lambda n: benchmark(f"tiny_ops/forward_and_backward/{n}", "real_time"), 10000),
    ]:
        small, large = in_turns(turns, partial(measure, size), partial(measure, 10 * size))
        print(f"{name} from {size} to {10 * size}: {large / small:.1f} times the time")
    short, long = (halftape("plan", f"--batch 1 --seq {length}")["peak_bytes"] for length in (4096, 40960))
    print(f"sequence from 4096 to 40960: {long / short:.1f} times the peak memory")


def main() -> None:
    parts = {part.__name__: part for part in (steps, halves, lstm, casts, overhead, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    for name in arguments.only:
        parts[name](arguments.turns)


if __name__ == "__main__":
    main()
