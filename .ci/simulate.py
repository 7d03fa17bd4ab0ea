"""Runs the CUDA build on a simulator, and checks what its counters show. Usage: simulate.py SIMULATOR"""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

TESTS = "build/bin/halftape_tests"
PROGRAM = "build/bin/halftape"
SHORT_RUN = "--layers 2 --width 24 --heads 2 --seq 19 --batch 3 --accumulate 2 --dropout 0.1 --recompute 0.5"
OFFLOADING_RUN = "--layers 6 --width 16 --heads 2 --seq 16 --batch 16 --dropout 0.1 --device cuda --sample 0"
NO_POOL = {"HALFTAPE_NO_POOL": "1"}

Json = dict[str, Any]


def require(condition: bool, claim: str) -> None:
    print(f"{'ok' if condition else 'FAILED'}: {claim}", flush=True)
    if not condition:
        sys.exit(1)


def simulate(
    command: list[str], options: str = "", variables: dict[str, str] | None = None, racecheck: bool = True
) -> tuple[str, Json]:
    """Returns what the command printed, and the simulator's counters."""
    with tempfile.NamedTemporaryFile() as report:
        simulator = [sys.argv[1], *["--racecheck"] * racecheck, "--sms", "2", "--report", report.name, *options.split()]
        environment = {**os.environ, "OMP_NUM_THREADS": "1", **(variables or {})}
        result = subprocess.run([*simulator, *command], env=environment, capture_output=True, errors="replace")
        if result.returncode != 0:
            sys.exit(f"{command} {options} {variables} exited {result.returncode}\n{result.stdout}{result.stderr}")
        return result.stdout, json.loads(Path(report.name).read_text() or "{}")  # Empty if CUDA went unused.


def run_tests(pattern: str, options: str = "", variables: dict[str, str] | None = None) -> Json:
    output, counters = simulate([TESTS, "--gtest_brief=1", f"--gtest_filter={pattern}"], options, variables)
    ran = "SKIPPED" not in output and counters["total"]["launches"] > 0
    require(ran, f"{pattern} {options} {variables or ''} {output.splitlines()[-1]}")
    return counters


def train(flags: str, options: str = "", variables: dict[str, str] | None = None) -> tuple[Json, Json]:
    command = [PROGRAM, "train", "--json", "--precision", "fp16", "--sample", "2", *SHORT_RUN.split(), *flags.split()]
    output, counters = simulate(command, options, variables)
    return json.loads(output), counters


def check_training_matches_the_cpu() -> None:
    expected = train("--steps 4 --device cpu")[0]["losses"]
    for options, variables in [
        ("", {}),
        ("", NO_POOL),
        ("--arch 75", {}),
        ("--arch 80 --seed 7", {}),
        ("--arch 89 --refuse-matmul 1", {}),
        ("", {"GPUSIM_LT_NO_EPILOGUES": "1"}),
        ("", {"GPUSIM_LT_NO_EPILOGUES": "2"}),
    ]:
        losses = train("--steps 4 --device cuda", options, variables)[0]["losses"]
        same = all(math.isclose(ours, theirs, rel_tol=1e-4) for ours, theirs in zip(losses, expected, strict=True))
        require(same, f"FP16 losses match the CPU's {options} {variables or ''}")
    losses = train("--steps 4 --device cuda:1", "--devices 2")[0]["losses"]
    require(math.isclose(losses[-1], expected[-1], rel_tol=1e-4), "a device other than the current one trains too")


def check_warm_steps() -> None:
    (summary, few), (_, many) = (train(f"--steps {steps} --device cuda") for steps in (2, 6))
    require(many["mallocs"] == few["mallocs"], "a warm step makes no cudaMalloc")
    require(many["host_syncs"] - few["host_syncs"] == 4, "a warm step waits once, to read the loss")
    require(few["peak_device_bytes"] == summary["peak_reserved_bytes"], "reserved bytes are what the device counted")


def check_graphs() -> None:
    (graphed, counters), (eager, _) = (train(f"--steps 5 --device cuda {flag}") for flag in ("", "--no-cuda-graph"))
    require(graphed["losses"] == eager["losses"] and counters["graph_launches"] == 4, "a graph changes no loss")

    def one_step(flag: str) -> list[int]:
        job = f"{PROGRAM} train --model gpt2 --precision bf16 --sample 0 {flag} --steps"
        few, more = (simulate([*job.split(), steps], "--no-exec")[1] for steps in "34")
        for counters in few, more:
            counters["launches"] = counters["total"]["launches"] - counters["graph_kernel_launches"]
        return [more[key] - few[key] for key in ("launches", "graph_launches", "host_syncs")]

    launches = one_step("--no-cuda-graph")[0]
    require(launches <= 450, f"an eager gpt2 step is {launches} launches")
    require(one_step("") == [0, 1, 1], "a captured one is a graph launch, and the program waits once to read its loss")


def check_a_run_moves_between_devices() -> None:
    flags = "--schedule constant --device"
    expected = train(f"--steps 4 {flags} cuda")[0]["losses"]
    with tempfile.TemporaryDirectory() as folder:
        first = train(f"--steps 2 {flags} cuda --out {folder}/a")[0]["losses"]
        on_cuda = train(f"--steps 4 {flags} cuda --resume {folder}/a --out {folder}/b")[0]["losses"]
        on_cpu = train(f"--steps 4 {flags} cpu --resume {folder}/a")[0]["losses"]
    require(first + on_cuda == expected, "a run resumes on CUDA bit for bit")
    require(math.isclose(on_cpu[-1], expected[-1], rel_tol=1e-4), "and carries on from CUDA on the CPU")


def plan(flags: str) -> Json:
    """Outside the simulator, so with no GPU."""
    command = [PROGRAM, "plan", "--json", *flags.split()]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def check_plans_are_exact() -> None:
    short = f"{SHORT_RUN.replace('--recompute 0.5', '')} --precision fp16 --device cuda --layers 6 --width 8"
    gpt2 = "--model gpt2 --device cuda --precision bf16"
    offloading = f"{gpt2} --budget {plan(gpt2)['min_budget_bytes']}"
    require(plan(offloading)["peak_offloaded_bytes"] > 0, "gpt2's smallest budget offloads")
    losses = []
    for flags, options in [
        (short, ""),
        (f"{short} --budget {plan(short)['min_budget_bytes']}", ""),
        (gpt2, "--no-exec"),
        (f"{gpt2} --budget 3850MiB", "--no-exec"),
        (f"{gpt2} --budget 1800MiB --optimizer-state bf16", "--no-exec"),
        (offloading, "--no-exec"),
    ]:
        output, counters = simulate([PROGRAM, "train", "--json", "--steps=3", "--sample=0", *flags.split()], options)
        predicted, real = plan(flags), json.loads(output)
        exact = all(predicted[key] == real[key] for key in ("peak_bytes", "peak_reserved_bytes"))
        exact &= counters["peak_device_bytes"] == real["peak_reserved_bytes"]
        require(exact and ("--budget" not in flags or counters["mallocs"] == 1), f"the plan is exact for {flags}")
        losses.append(real["losses"])
    require(losses[0] == losses[1], "a budget changes no loss")
    counters = simulate([PROGRAM, "plan", *gpt2.split(), "--budget", "3GiB"])[1]
    require(not counters or counters["mallocs"] + counters["total"]["launches"] == 0, "a plan leaves the GPU alone")


def check_kernels_waste_nothing() -> None:
    """On one block of gpt2. A kernel must touch each of its tensors once."""
    rows, width, vocab = 160, 768, 50257
    job = f"train --json --model gpt2 --layers 1 --batch 1 --seq {rows}  --steps 1 --sample 0"
    output, report = simulate([PROGRAM, *job.split()], racecheck=False)
    stream = rows * width
    casts = report["kernels"][next(name for name in report["kernels"] if "Identity>, float, 4" in name)]
    for part, least_bytes in {
        "Identity>, float, 4": casts["distinct_read_bytes"] + casts["distinct_written_bytes"],
        "update<": 28 * json.loads(output)["parameters"],
        "GeluTanh>": 4 * 4 * stream,
        "GeluTanhGrad>": 6 * 4 * stream,
        "layer_norm<": (6 + 12 + 6) * stream,
        "layer_norm_gradient<": (12 + 16 + 14) * stream,
        "cross_entropy<": 4 * rows * vocab,
    }.items():
        counters = next(counters for name, counters in report["kernels"].items() if part in name)
        ratio = counters["requested_bytes"] / least_bytes
        wide = counters["bytes_per_lane_access"] > 10 and counters["coalescing"] >= 0.9
        require(0.99 < ratio <= 1.1 and wide, f"{part} asks for {ratio:.3f} of its bytes, in wide accesses")
    flash = [counters for name, counters in report["kernels"].items() if "flash_" in name]
    replays = max(counters["bank_conflict_replays"] / counters["warp_instructions"] for counters in flash)
    require(len(flash) == 3 and replays < 0.05, f"attention is on tensor cores, with {replays:.1%} of replays")


def check_geforce_cards_are_kept_busy() -> None:
    for heads in (12, 6):
        job = f"train --model gpt2 --layers 1 --heads {heads} --steps 1 --sample 0"
        kernels = simulate([PROGRAM, *job.split()], "--no-exec --arch 89 --sms 128")[1]["kernels"]
        warps = [counters["resident_warps"] for name, counters in kernels.items() if "flash_" in name]
        require(len(warps) == 3 and min(warps) >= 8, f"with heads of {768 // heads}, attention fits {warps} warps")
    blocks = next(counters["blocks"] for name, counters in kernels.items() if "parameter_gradients" in name)
    require(blocks >= 128, f"a norm's parameter gradients take {blocks} blocks")

    job = "train --model gpt2 --layers 1 --width 200 --heads 2 --steps 1 --sample 0"
    kernels = simulate([PROGRAM, *job.split()], "--no-exec --arch 89 --sms 128")[1]["kernels"]
    require(sum("flash_" in name for name in kernels) == 3, "heads of 100 take the tensor cores too")


def check_shards(train_on_both: Callable[[str], Json]) -> None:
    job = "--layers 2 --width 48 --heads 2 --seq 8 --steps 3 --accumulate 2 --precision fp32 --sample 1"
    alone = json.loads(simulate([PROGRAM, "train", "--json", *job.split(), "--batch=2", "--device=cpu"])[0])
    job += " --batch 1 --device cuda --shard"
    job += f" --budget {plan(f'{job} --ranks 2')['min_budget_bytes']}"
    real, predicted = train_on_both(job), plan(f"{job} --ranks 2")
    same = all(abs(a - b) < 1e-5 for a, b in zip(real["losses"], alone["losses"], strict=True))
    exact = all(predicted[key] == real[key] for key in ("peak_bytes", "peak_reserved_bytes"))
    require(same and exact, "in shards they match it too, and their plan is exact")


def check_two_ranks() -> None:
    """Over the stand-in for NCCL."""
    stand_in = Path("build/tests/stand-in").resolve()
    if not stand_in.is_dir():
        print("No NCCL in this build")
        return
    launcher = "mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --mca pml ob1 -n 2"
    environment = {**os.environ, "LD_LIBRARY_PATH": str(stand_in), "OMP_NUM_THREADS": "1"}

    def on_both(command: str, devices: int, **variables: str) -> tuple[str, str]:
        simulator = [*launcher.split(), sys.argv[1], "--racecheck", "--sms", "2", "--devices", str(devices)]
        result = subprocess.run(
            [*simulator, *command.split()], env=environment | variables, capture_output=True, text=True, timeout=600
        )
        if result.returncode != 0:
            sys.exit(f"{command} exited {result.returncode}\n{result.stdout}{result.stderr}")
        return result.stdout, result.stderr

    tests = "build/bin/halftape_rank_tests --gtest_brief=1 --gtest_filter="
    flags = "--steps 3 --precision fp32 --dropout 0 --sample 0"
    alone = train(f"{flags} --batch 6")[0]["losses"]
    for devices in (2, 1):
        output = on_both(f"{tests}*/cuda", devices)[0]
        require("SKIPPED" not in output, f"two ranks on {devices} GPUs {output.splitlines()[-1]}")
        output, errors = on_both(f"{PROGRAM} train --json {SHORT_RUN} {flags}", devices)
        both = json.loads(output)
        same = all(abs(a - b) < 1e-5 for a, b in zip(both["losses"], alone, strict=True))
        require(same and both["device"] == "cuda:0", "they match one rank with twice the batch")
        require(("through host memory" in errors) == (devices == 1), "only ranks that share a GPU go without NCCL")
    check_shards(lambda job: json.loads(on_both(f"{PROGRAM} train --json {job}", 2)[0]))
    require("SKIPPED" not in on_both(f"{tests}*StandIn*", 2, NCCL_STAND_IN_STALLS="1")[0], "a stalled GPU times out")


def check_running_out_of_memory() -> None:
    result = subprocess.run([sys.argv[1], "--memory", "24M", PROGRAM, "train"], capture_output=True, text=True)
    reported = result.stderr.startswith("halftape: out of memory on cuda:0 in 'forward'")
    require(reported and result.stderr.count("\n") == 1 and result.returncode == 1, "a full device gives one line")

    offloading = f"{OFFLOADING_RUN} --budget {plan(OFFLOADING_RUN)['min_budget_bytes']}"
    for options, flags, part in [
        ("--pinned-limit 1K", offloading, "out of pinned host memory"),
        ("--memory 256M", f"{OFFLOADING_RUN} --budget 1GiB", "that cuda:0 has free"),
    ]:
        command = [sys.argv[1], "--no-exec", *options.split(), PROGRAM, "train", "--steps=1", *flags.split()]
        require(part in subprocess.run(command, capture_output=True, text=True).stderr, f"{options} says '{part}'")


def check_offload_changes_no_loss() -> None:
    offloading = f"{OFFLOADING_RUN} --budget {plan(OFFLOADING_RUN)['min_budget_bytes']}"
    require(plan(offloading)["peak_offloaded_bytes"] > 0, "a small model's least budget offloads")
    plain, budgeted = (
        json.loads(simulate([PROGRAM, "train", "--json", "--steps=3", *flags.split()])[0])["losses"]
        for flags in (OFFLOADING_RUN, offloading)
    )
    require(plain == budgeted, "offload changes no loss")


def check_homes() -> None:
    job = "--layers 2 --width 32 --heads 2 --seq 16 --batch 2 --accumulate 2 --dropout 0.1 --device cuda --sample 0"

    def run(flags: str, options: str) -> tuple[Json, Json]:
        output, counters = simulate([PROGRAM, "train", "--json", *flags.split()], options)
        return json.loads(output), counters

    expected = run(f"{job} --steps 3", "")[0]["losses"]
    for seed, spare in enumerate((0, 150_000)):
        flags = f"{job} --steps 3 --budget {plan(job)['min_budget_bytes'] + spare}"
        real, counters = run(flags, f"--seed {seed + 1}")
        same = real["losses"] == expected and counters["graph_launches"] == 2
        require(same and plan(flags)["bus_bytes"] > 0, "homes change no loss, and the step is one graph")

    gpt2 = "--model gpt2 --layers 4 --device cuda --sample 0 --budget 640MiB"
    few, more = (run(f"{gpt2} --steps {steps}", "--no-exec")[1] for steps in (3, 4))
    predicted = plan(gpt2)
    copied = sum(more[key] - few[key] for key in ("h2d_bytes", "d2h_bytes")) - predicted["bus_bytes"]
    pinned = more["peak_pinned_bytes"] - predicted["peak_host_bytes"]
    # Beside the plan's bytes there are the batch, the step's figures and their staging.
    exact = more["peak_device_bytes"] == predicted["peak_reserved_bytes"] and 0 <= pinned < 8192
    require(exact and 0 <= copied - 2 * 8 * 8 * 1024 < 64, "the device, pinned and copied bytes are the plan's")


def check_fine_tuning() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokens.bin").write_bytes(bytes(byte for i in range(400) for byte in (i * i % 23, 0)))
        job = f"--model tests/fixtures/models/qwen3 --lora 2 --data {folder}/tokens.bin --val-split 0.2 --seq 16"
        job += " --batch 2 --steps 3 --lr 0.01 --precision bf16 --device"
        budgeted = f"{job} cuda --budget {plan(f'{job} cuda')['min_budget_bytes']}"
        runs = [
            simulate([PROGRAM, "train", "--json", *flags.split()]) for flags in (f"{job} cpu", f"{job} cuda", budgeted)
        ]
        (on_cpu, plain, real), counters = (json.loads(output) for output, _ in runs), runs[-1][1]
        homes_in_use = plan(budgeted)["bus_bytes"] > 0
        exact = all(plan(budgeted)[key] == real[key] for key in ("peak_bytes", "peak_reserved_bytes"))
    require(math.isclose(on_cpu["val_loss"], plain["val_loss"], rel_tol=1e-2), "LoRA on Qwen3 matches the CPU")
    require(exact and real["losses"] == plain["losses"], "its plan is exact, and changes no loss")
    require(homes_in_use and counters["graph_launches"] == 2, "with pinned homes its step is one graph")


def check_switches_take_effect() -> None:
    kernels = run_tests("Tuning.Embedding*")["kernels"]
    require(any("scatter_rows_atomically" in name for name in kernels), "set_deterministic(false) changes the kernel")
    kernels = run_tests("Tuning.Autotune*")["kernels"]
    products = sum(counters["launches"] for name, counters in kernels.items() if "cublasLt" in name)
    untimed, timed = 12, 2 * 3 * 4  # Two shapes are timed, with three algorithms that run four times each.
    require(products == untimed + timed, f"autotuning times each shape once ({products} products)")


def main() -> None:
    check_training_matches_the_cpu()
    check_warm_steps()
    check_a_run_moves_between_devices()
    check_plans_are_exact()
    check_offload_changes_no_loss()
    check_fine_tuning()
    check_homes()
    check_graphs()
    check_kernels_waste_nothing()
    check_geforce_cards_are_kept_busy()
    check_two_ranks()
    check_running_out_of_memory()
    check_switches_take_effect()
    # Each case runs once. Those that try kernels at many sizes go without the pool, which would hide their bounds.
    suites = ["Ops", "Sizes", "Casts", "Maths", "Numerics", "Convolution", "Optimizers", "HalfMoments", "Formats"]
    suites += ["ChannelNorms", "DecoderOps", "Elementwise", "Indexing", "Losses", "Resizing", "Statistics"]
    of_kernels = ":".join(f"{suite}.*/cuda" for suite in suites)
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(run_tests, of_kernels, "", NO_POOL),
            pool.submit(run_tests, f"*/cuda:-{of_kernels}"),
            pool.submit(run_tests, "Ops.Match*/cuda:Sizes.Attention*/cuda:Autocasting.*/cuda", "--arch 75"),
            pool.submit(run_tests, "Ops.Match*/cuda:Sizes.*Linear*/cuda", "", {"GPUSIM_LT_NO_EPILOGUES": "1"}),
        ]
    for run in runs:
        run.result()


if __name__ == "__main__":
    main()
