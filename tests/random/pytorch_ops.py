"""What a random program's text means in PyTorch. Each "Differs" marks a place where halftape does so on purpose."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

DTYPES = {
    "boolean": torch.bool,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
HALVES = (torch.float16, torch.bfloat16)
REDUCTIONS = ("none", "mean", "sum")

Operand = Tensor | float
Sizes = list[int]
Type = torch.dtype | None


class LeftOut(Exception):
    """PyTorch has no answer to compare with."""


def philox(seed: int, position: int, block: int) -> list[int]:
    """Philox 4x32-10."""
    low = 2**32 - 1
    words, key = [block & low, block >> 32, position & low, position >> 32], [seed & low, seed >> 32]
    for _ in range(10):
        first, second = 0xD2511F53 * words[0], 0xCD9E8D57 * words[2]
        words = [second >> 32 ^ words[1] ^ key[0], second & low, first >> 32 ^ words[3] ^ key[1], first & low]
        key = [key[0] + 0x9E3779B9 & low, key[1] + 0xBB67AE85 & low]
    return words


def at_least_fp32(*tensors: Tensor | None) -> torch.dtype:
    return functools.reduce(torch.promote_types, [x.dtype for x in tensors if x is not None], torch.float32)


def converted(dtype: torch.dtype, *tensors: Tensor | None) -> list[Any]:
    return [None if x is None else x.to(dtype) for x in tensors]


def comparing(op: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Operand, Operand], Tensor]:
    """Differs: either side may be a number, and beside a u8 tensor a negative one does not wrap around."""

    def call(a: Operand, b: Operand) -> Tensor:
        dtype = torch.result_type(a, b)
        common = torch.int64 if dtype == torch.uint8 else dtype
        x, y = (x if isinstance(x, Tensor) else torch.tensor(x, dtype=common) for x in (a, b))
        result = op(x.long(), y.long()) if dtype == torch.uint8 else op(x, y)
        return result.to(dtype) if result.dtype == common else result

    return call


def pooling(op: Callable[..., Tensor]) -> Callable[[Tensor, Sizes, Sizes | None, Sizes], Tensor]:
    def call(x: Tensor, kernel: Sizes, stride: Sizes | None, padding: Sizes) -> Tensor:
        if x.shape[-3] == 0:
            raise LeftOut("pooling over no channels")
        return op(x, kernel, stride or kernel, padding)

    return call


class Ops:
    """The ops and scopes that are more than another name for one of PyTorch's.

    Differs: autocast has PyTorch's CUDA policy on the CPU too, so that policy is spelt out here.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._draws = 0
        self._half: Type = None

    @contextlib.contextmanager
    def autocast(self, half: Type, _cache: bool) -> Iterator[None]:
        outer, self._half = self._half, half
        yield
        self._half = outer

    def _lowered(self, *tensors: Tensor | None) -> list[Any]:
        return [x if x is None or x.dtype == torch.float64 else x.to(self._half or x.dtype) for x in tensors]

    def _raised(self, dtype: torch.dtype) -> torch.dtype:
        return torch.float32 if self._half and dtype in HALVES else dtype

    def _dropout_factors(self, rows: int, width: int, p: float) -> Tensor:
        """Differs: the random numbers are halftape's. Each row starts a new block of four."""
        blocks = math.ceil(width / 4)
        words = [philox(self._seed, self._draws, block) for block in range(rows * blocks)]
        self._draws += 1
        uniform = (torch.tensor(words, dtype=torch.int64).reshape(rows, 4 * blocks)[:, :width] >> 8) / 2**24
        return (uniform >= p).double() * (1 / (1 - p) if p < 1 else 0)

    def pow(self, base: Operand, exponent: Operand) -> Tensor:
        return torch.pow(*(x.to(self._raised(x.dtype)) if isinstance(x, Tensor) else x for x in (base, exponent)))

    def exp(self, x: Tensor) -> Tensor:
        return x.to(self._raised(x.dtype)).exp()

    def log(self, x: Tensor) -> Tensor:
        return x.to(self._raised(x.dtype)).log()

    def sum(self, x: Tensor, dims: Sizes, keepdim: bool, dtype: Type) -> Tensor:
        return x.sum(dims, keepdim, dtype=dtype or (self._raised(x.dtype) if x.is_floating_point() else None))

    def softmax(self, x: Tensor, dim: int, dtype: Type) -> Tensor:
        return x.softmax(dim, dtype=dtype or self._raised(x.dtype))

    def log_softmax(self, x: Tensor, dim: int, dtype: Type) -> Tensor:
        return x.log_softmax(dim, dtype=dtype or self._raised(x.dtype))

    def dropout(self, x: Tensor, p: float, training: bool) -> Tensor:
        if p == 0 or not training:
            return x
        return x * self._dropout_factors(1, x.numel(), p).reshape(x.shape).to(x.dtype)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.matmul(*self._lowered(a, b))

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(*self._lowered(x, weight, bias))

    def add_linear(self, residual: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return residual + self.linear(x, weight, bias)

    def conv2d(self, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes, _: int) -> Tensor:
        if weight.numel() == 0:
            raise LeftOut("a convolution with no channels or no filters")
        return functional.conv2d(*self._lowered(x, weight, bias), stride, padding)

    def layer_norm(
        self, x: Tensor, shape: Sizes, weight: Tensor | None, bias: Tensor | None, eps: float, dtype: Type
    ) -> Tensor:
        """Differs: the parameters may have any floating type, and the result's can be named."""
        wide, weight, bias = converted(at_least_fp32(x), x, weight, bias)
        return functional.layer_norm(wide, shape, weight, bias, eps).to(dtype or self._raised(x.dtype))

    def add_layer_norm(self, x: Tensor, residual: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:  # noqa: ANN401
        total = x + residual
        return total, self.layer_norm(total, *rest)

    def rms_norm(self, x: Tensor, shape: Sizes, weight: Tensor | None, eps: float, dtype: Type) -> Tensor:
        """Differs: as layer_norm does."""
        wide, weight = converted(at_least_fp32(x), x, weight)
        return functional.rms_norm(wide, shape, weight, eps).to(dtype or self._raised(x.dtype))

    def add_rms_norm(self, x: Tensor, residual: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:  # noqa: ANN401
        total = x + residual
        return total, self.rms_norm(total, *rest)

    def rotary_embedding(self, x: Tensor, positions: Tensor, frequencies: Tensor, scale: float) -> Tensor:
        wide, positions, frequencies = converted(at_least_fp32(x), x, positions, frequencies)
        turned = torch.complex(*wide.chunk(2, -1)) * scale * torch.exp(1j * positions[..., None, None] * frequencies)
        return torch.cat([turned.real, turned.imag], -1).to(x.dtype)

    def decoder_attention(
        self, query: Tensor, key: Tensor, value: Tensor, window: int | None, positions: Tensor | None, offset: int
    ) -> Tensor:
        distance = torch.arange(query.shape[-2])[:, None] + offset - torch.arange(key.shape[-2])
        allowed = (distance >= 0) & (distance < (window or math.inf))
        if positions is not None:
            allowed = allowed & (distance <= positions[:, None, :, None])
        query, key, value = self._lowered(query, key, value)
        return functional.scaled_dot_product_attention(query, key, value, allowed, enable_gqa=True)

    def scaled_dot_product_attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        p: float,
        causal: bool,
        scale: float | None,
    ) -> Tensor:
        # PyTorch does not broadcast these itself when one of them is empty.
        leading = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
        query, key, value = (x.expand(*leading, -1, -1) for x in self._lowered(query, key, value))
        if mask is not None:
            mask = mask.expand(*mask.shape[:-2], query.shape[-2], key.shape[-2])
            if mask.dtype == torch.bool:
                mask = torch.where(mask, 0.0, -math.inf)
            mask = mask.to(query.dtype)
            if causal:  # Differs: a mask may be combined with is_causal.
                mask, causal = mask + torch.full_like(mask, -math.inf).triu(1), False
        if p == 0:
            return functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=scale)
        keys = key.shape[-2]
        identity = torch.eye(keys, dtype=query.dtype).expand(*leading, keys, keys)
        weights = functional.scaled_dot_product_attention(query, key, identity, mask, is_causal=causal, scale=scale)
        factors = self._dropout_factors(math.prod(weights.shape[:-1]), keys, p)
        return (weights * factors.reshape(weights.shape).to(weights.dtype)) @ value

    def mse_loss(self, x: Tensor, target: Tensor, reduction: int) -> Tensor:
        """Differs: a loss is at least FP32, even outside autocast."""
        return functional.mse_loss(*converted(at_least_fp32(x, target), x, target), reduction=REDUCTIONS[reduction])

    def cross_entropy(self, logits: Tensor, targets: Tensor, ignore_index: int, reduction: int) -> Tensor:
        """Differs: the classes come last, targets may be i32, and the mean over no targets is 0."""
        rows = logits.to(at_least_fp32(logits)).reshape(targets.numel(), logits.shape[-1])
        kind = REDUCTIONS[reduction]
        if kind == "mean" and self.count_targets(targets, ignore_index) == 0:
            kind = "sum"
        loss = functional.cross_entropy(rows, targets.flatten().long(), ignore_index=ignore_index, reduction=kind)
        return loss.reshape(targets.shape) if kind == "none" else loss

    def linear_cross_entropy(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        ignored: int,
        reduction: int,
        _: int | None,
    ) -> Tensor:
        return self.cross_entropy(self.linear(x, weight, bias), targets, ignored, reduction)

    def count_targets(self, targets: Tensor, ignore_index: int) -> Tensor:
        return (targets.long() != ignore_index).sum()


RENAMED: dict[str, Callable[..., Any]] = {
    **{name: comparing(getattr(torch, name)) for name in ("maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge")},
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "custom_square": lambda x: x * x,
    "custom_product": torch.mul,
    "custom_sum": torch.add,
    "cast": Tensor.to,
    "contiguous": Tensor.contiguous,
    "expand": Tensor.expand,
    "max_along": torch.max,
    "argmax_along": torch.argmax,
    "slice": torch.ops.aten.slice.Tensor,
    "cat": lambda dim, *tensors: torch.cat(tensors, dim),
    # Differs: indices may be u8.
    "embedding": lambda indices, weight: functional.embedding(indices.long(), weight),
    "max_pool2d": pooling(functional.max_pool2d),
    "avg_pool2d": pooling(functional.avg_pool2d),
}
