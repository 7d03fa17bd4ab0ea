"""Runs random programs in PyTorch too, and compares every shape, type, value and gradient with halftape's.

cmake --build --preset default --target halftape_random_programs && pip install torch
python tests/random/compare_with_pytorch.py [--seed 0] [--programs 12000]
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from pytorch_interpreter import interpret
from pytorch_ops import DTYPES, LeftOut
from torch import Tensor

Json = dict[str, Any]


def differences(what: str, ours: Json, theirs: dict[str, Tensor]) -> Iterator[str]:
    for name in sorted(ours.keys() | theirs.keys(), key=lambda name: int(name[1:])):
        if name not in ours or name not in theirs:
            yield f"{what}{name} exists only in {'halftape' if name in ours else 'PyTorch'}"
            continue
        mine, other = ours[name], theirs[name]
        form = (mine["shape"], DTYPES[mine["dtype"]], mine["requires_grad"])
        expected_form = (list(other.shape), other.dtype, other.requires_grad)
        if form != expected_form:
            yield f"{what}{name} is {form}, and in PyTorch {expected_form}"
        elif mine["tolerance"] is None:
            raise LeftOut("noise the size of a rounding takes an operand out of its domain")
        elif other.numel() > 0:
            expected = other.detach().double().flatten()
            error = (torch.tensor(mine["elements"], dtype=torch.float64) - expected).abs().max().item()
            # Each library may be one tolerance from the true value.
            if not error <= 2 * mine["tolerance"]:
                yield f"{what}{name} is off by {error}, with a tolerance of {2 * mine['tolerance']}"


def first_difference(program: Json) -> str | None:
    try:
        values, gradients = interpret(program["text"], program["seed"])
    except (RuntimeError, IndexError, TypeError) as error:
        return f"PyTorch raised {error!r}"
    found = [
        *differences("", program["values"], values),
        *differences("the gradient of ", program["gradients"], gradients),
    ]
    return found[0] if found else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--programs", type=int, default=12_000, help="how many to run")
    parser.add_argument("--printer", default=Path(__file__).parents[2] / "build/bin/halftape_random_programs")
    flags = parser.parse_args()
    torch.set_num_threads(1)

    counts: Counter[str] = Counter()
    with subprocess.Popen([flags.printer, str(flags.seed), str(flags.programs)], stdout=subprocess.PIPE) as printer:
        assert printer.stdout is not None
        for program in map(json.loads, printer.stdout):
            try:
                difference = first_difference(program)
            except LeftOut as reason:
                counts[f"programs left out: {reason}"] += 1
                continue
            counts["programs differ" if difference else "programs agree"] += 1
            counts["values compared"] += len(program["values"])
            counts["gradients compared"] += len(program["gradients"])
            if difference:
                print(f"FAILED, seed {program['seed']}: {difference}\n{program['text']}", flush=True)
    for label, count in sorted(counts.items()):
        print(count, label)
    sys.exit(1 if counts["programs differ"] or printer.returncode != 0 else 0)


if __name__ == "__main__":
    main()
