"""What the ops of norm_catalog.cpp mean in PyTorch."""

import torch
from pytorch_ops import Ops, Type, at_least_fp32, converted
from torch import Tensor
from torch.nn import functional


def with_affine(normalized: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """Apart from the norm, so that an empty input, which skips that, still gives these two their gradients."""
    shape = [normalized.shape[1], *[1] * (normalized.dim() - 2)]
    weight, bias = converted(normalized.dtype, weight, bias)
    scaled = normalized if weight is None else normalized * weight.reshape(shape)
    return scaled if bias is None else scaled + bias.reshape(shape)


def widened(x: Tensor) -> Tensor:
    """Contiguous too: on a transposed [1, 4, 1, 8], PyTorch's batch norm fails its own gradcheck."""
    return x.to(at_least_fp32(x)).contiguous()


class NormOps(Ops):
    """Differs: parameters and running statistics may have any floating type."""

    def batch_norm_in_training(
        self, x: Tensor, _mean: Tensor, _var: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> Tensor:
        y = widened(x)
        if x.numel() > 0:
            y = functional.batch_norm(y, None, None, training=True, eps=eps)
        return with_affine(y, weight, bias).to(x.dtype)

    def batch_norm_in_evaluation(
        self, x: Tensor, mean: Tensor, var: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> Tensor:
        y = widened(x)
        if x.numel() > 0:
            y = functional.batch_norm(y, *converted(y.dtype, mean, var), eps=eps)
        return with_affine(y, weight, bias).to(x.dtype)

    def group_norm(
        self, x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float, dtype: Type
    ) -> Tensor:
        """Differs: the result's type can be named, and a lone value is no error."""
        y = widened(x)
        if x.numel() > 0:
            y = torch.group_norm(y, groups, eps=eps)
        return with_affine(y, weight, bias).to(dtype or self._raised(x.dtype))
