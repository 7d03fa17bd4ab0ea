"""Runs a random program's text in PyTorch."""

import contextlib
from typing import Any

import torch
from pytorch_image_ops import ImageOps
from pytorch_index_ops import IndexOps
from pytorch_maths_ops import MathsOps
from pytorch_norm_ops import NormOps
from pytorch_ops import DTYPES, RENAMED, Sizes
from pytorch_shape_ops import ShapeOps
from torch import Tensor


class AllOps(ImageOps, NormOps, IndexOps, MathsOps, ShapeOps):
    pass


class Names(dict[str, Any]):
    """A program's variables. Any other name is an op or a scope, by default PyTorch's of that name."""

    def __init__(self, seed: int) -> None:
        self.ops = AllOps(seed)

    def __missing__(self, name: str) -> object:
        return DTYPES.get(name) or RENAMED.get(name) or getattr(self.ops, name, None) or getattr(torch, name)

    def __setitem__(self, name: str, value: Tensor) -> None:
        super().__setitem__(name, value if torch.is_grad_enabled() else value.detach())


def interpret(text: str, seed: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The values by name, and the gradients of the leaves that get one."""
    leaves: list[Tensor] = []

    def frozen(dtype: torch.dtype, shape: Sizes, elements: list[float]) -> Tensor:
        return torch.tensor(elements, dtype=dtype).reshape(shape)

    def trainable(dtype: torch.dtype, shape: Sizes, elements: list[float]) -> Tensor:
        leaves.append(frozen(dtype, shape, elements).requires_grad_())
        return leaves[-1]

    def backward(*outputs: tuple[Tensor, Tensor]) -> None:
        if recorded := [pair for pair in outputs if pair[0].requires_grad]:
            torch.autograd.backward(*zip(*recorded, strict=True))

    def no_scope(*_: object) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    statements = {"frozen": frozen, "trainable": trainable, "checkpoint": no_scope, "saving": no_scope}
    statements |= dict.fromkeys(("backward", "backward_in_two_halves", "grad"), backward)
    names = Names(seed)
    names.update(statements)
    exec(text, {}, names)
    values = {name: value for name, value in names.items() if name not in statements}
    # A leaf comes before any step that returns it unchanged.
    first_name = {id(value): name for name, value in reversed(values.items())}
    return values, {first_name[id(leaf)]: leaf.grad for leaf in leaves if leaf.grad is not None}
