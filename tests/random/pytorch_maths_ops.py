"""What the ops of maths_catalog.cpp mean in PyTorch."""

import math

import torch
from pytorch_ops import REDUCTIONS, LeftOut, Operand, Ops, Sizes, at_least_fp32, converted
from torch import Tensor
from torch.nn import functional


class MathsOps(Ops):
    min_along = staticmethod(torch.min)
    argmin_along = staticmethod(torch.argmin)
    leaky_relu = staticmethod(functional.leaky_relu)

    def _raise(self, x: Tensor) -> Tensor:
        return x.to(self._raised(x.dtype))

    def rsqrt(self, x: Tensor) -> Tensor:
        return self._raise(x).rsqrt()

    def log1p(self, x: Tensor) -> Tensor:
        return self._raise(x).log1p()

    def expm1(self, x: Tensor) -> Tensor:
        return self._raise(x).expm1()

    def softplus(self, x: Tensor, beta: float, threshold: float) -> Tensor:
        return functional.softplus(self._raise(x), beta, threshold)

    def clamp(self, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
        if x.dtype == torch.uint8 and any(isinstance(bound, int) and bound < 0 for bound in (low, high)):
            raise LeftOut("a negative bound on u8")
        return x.clamp(low, high)

    def var(self, x: Tensor, dims: Sizes, keepdim: bool, correction: float) -> Tensor:
        return x.var(dims or None, correction=correction, keepdim=keepdim)

    def logsumexp(self, x: Tensor, dims: Sizes, keepdim: bool) -> Tensor:
        return self._raise(x).logsumexp(dims or list(range(x.dim())), keepdim)

    def norm(self, x: Tensor, dims: Sizes, keepdim: bool, p: float) -> Tensor:
        return torch.linalg.vector_norm(self._raise(x), p, dims or None, keepdim)

    def max_norm(self, x: Tensor, dims: Sizes, keepdim: bool) -> Tensor:
        return self.norm(x, dims, keepdim, math.inf)

    def l1_loss(self, x: Tensor, target: Tensor, reduction: int) -> Tensor:
        return functional.l1_loss(*converted(at_least_fp32(x, target), x, target), reduction=REDUCTIONS[reduction])

    def huber_loss(self, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
        return functional.huber_loss(*converted(at_least_fp32(x, target), x, target), REDUCTIONS[reduction], delta)

    def binary_cross_entropy_with_logits(
        self, x: Tensor, target: Tensor, reduction: int, weight: Tensor | None, pos_weight: Tensor | None
    ) -> Tensor:
        x, target, weight, pos_weight = converted(at_least_fp32(x, target), x, target, weight, pos_weight)
        return functional.binary_cross_entropy_with_logits(
            x, target, weight, reduction=REDUCTIONS[reduction], pos_weight=pos_weight
        )

    def kl_div(self, x: Tensor, target: Tensor, reduction: int, log_target: bool) -> Tensor:
        x, target = converted(at_least_fp32(x, target), x, target)
        losses = functional.kl_div(x, target, reduction="none", log_target=log_target)
        return (losses, losses.mean(), losses.sum(), losses.sum() / (x.shape or [1])[0])[reduction]

    def weighted_cross_entropy(
        self, logits: Tensor, targets: Tensor, ignored: int, reduction: int, weight: Tensor | None, smoothing: float
    ) -> Tensor:
        """Differs: as cross_entropy does."""
        rows, weight = converted(at_least_fp32(logits), logits.reshape(targets.numel(), logits.shape[-1]), weight)
        kind = "sum" if reduction == 1 and self.count_targets(targets, ignored) == 0 else REDUCTIONS[reduction]
        loss = functional.cross_entropy(
            rows, targets.flatten().long(), weight, ignore_index=ignored, reduction=kind, label_smoothing=smoothing
        )
        return loss.reshape(targets.shape) if kind == "none" else loss
