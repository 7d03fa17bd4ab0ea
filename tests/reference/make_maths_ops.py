"""Writes pytorch_maths.jsonl: elementwise maths, statistics and losses.

Run it from any folder with PyTorch 2.16: python make_maths_ops.py
"""

import math
from collections.abc import Iterator
from functools import partial

import torch
from make_reference import Record, op, positive, real, write
from torch import Tensor
from torch.nn import functional


def elementwise_ops() -> Iterator[Record]:
    for name in ("sin", "cos", "expm1", "erf", "isfinite"):
        yield op(name, getattr(torch, name), real(9))
    for name in ("rsqrt", "log1p"):
        yield op(name, getattr(torch, name), positive(9))
    yield op("softplus", functional.softplus, real(9))
    yield op("softplus_sharp", lambda x: functional.softplus(x, 2, 1.1), real(9))
    yield op("leaky_relu", lambda x: functional.leaky_relu(x) + functional.leaky_relu(x, -0.5), real(9))
    yield op("clamp", lambda x: x.clamp(-0.7, 0.9) + x.clamp(0.1) - x.clamp(max=-0.3), real(9))
    yield op("clamp_tensors", torch.clamp, real(3, 4), real(4) / 2 - 33 / 128, real(3, 1) / 4 + 1 / 256)
    yield op("clamp_ties", lambda x: x.clamp(0, 1), torch.tensor([0, 0.5, 1]))
    x, low, high = torch.tensor([[0.0, 1, 1, 0, 2, 1, 0], [0, 0, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0, 0]])
    yield op("clamp_tensor_ties", torch.clamp, x, low, high)


def reductions() -> Iterator[Record]:
    yield op("min", torch.min, real(2, 3))
    yield op("min_ties", torch.min, torch.tensor([3.0, 1, 2, 1]))
    yield op("min_dim", lambda x: x.min(1).values, real(2, 3, 2))
    yield op("min_dim_ties", lambda x: x.min(-1, keepdim=True).values, torch.tensor([[3.0, 1, 1]]))
    yield op("argmin", torch.argmin, real(3, 4))
    yield op("argmin_dim", lambda x: x.argmin(0), real(3, 4))
    yield op("var", torch.var, real(2, 3))
    yield op("var_dims", lambda x: x.var((0, -1), correction=0, keepdim=True), real(2, 3, 2))
    yield op("logsumexp", lambda x: x.logsumexp(1), real(2, 3, 2))
    for name, p in (("1", 1), ("2", 2), ("3", 3), ("root", 0.5), ("infinity", math.inf), ("least", -math.inf)):
        yield op(f"norm_{name}", partial(torch.norm, p=p, dim=1), real(2, 4) / 4 + 1 / 512)
    yield op("norm_ties", lambda x: x.norm(math.inf), torch.tensor([1.0, -3, 3]))
    yield op("norm_zeros", lambda x: x.norm(2, 1) + x.norm(1, 1) + x.norm(3, 1), torch.tensor([[0.0, 0], [0, 2]]))


def losses() -> Iterator[Record]:
    def shares(*shape: int) -> Tensor:
        return real(*shape).abs() / 2

    def weighted_bce(x: Tensor, target: Tensor, weight: Tensor, pos_weight: Tensor) -> Tensor:
        weights = {"weight": weight / 4, "pos_weight": pos_weight / 4}
        return functional.binary_cross_entropy_with_logits(x, target, reduction="none", **weights)

    def weighted(x: Tensor, target: Tensor, weight: Tensor, **options: str | float) -> Tensor:
        return functional.cross_entropy(x, target, weight / 4, **options)

    def smoothed_head(x: Tensor, weight: Tensor, target: Tensor, reduction: str) -> Tensor:
        return functional.cross_entropy(x @ weight.T, target, reduction=reduction, label_smoothing=0.2)

    quarters = torch.tensor([3, 8, 1, 6, 5])  # Weights are integers, since they get no gradient.
    yield op("l1_loss", functional.l1_loss, real(2, 3), real(2, 3) + 1 / 64)
    yield op("l1_loss_none", partial(functional.l1_loss, reduction="none"), real(5), real(5) + 1 / 64)
    yield op("huber_loss", partial(functional.huber_loss, delta=0.7), real(2, 4), real(2, 4))
    yield op("binary_cross_entropy", functional.binary_cross_entropy_with_logits, real(2, 3), shares(2, 3))
    yield op("binary_cross_entropy_weighted", weighted_bce, real(2, 3), shares(2, 3), quarters[:2, None], quarters[2:])
    yield op("kl_div_loss", partial(functional.kl_div, reduction="batchmean"), real(2, 3), shares(2, 3))
    yield op("kl_div_loss_log", partial(functional.kl_div, reduction="sum", log_target=True), real(5), real(5))

    labels = torch.tensor([1, -100, 4, 0])
    yield op("cross_entropy_smoothed", partial(functional.cross_entropy, label_smoothing=0.2), real(4, 5), labels)
    yield op("cross_entropy_weighted", weighted, real(4, 5), labels, quarters)
    for reduction in ("mean", "none"):
        both = partial(weighted, reduction=reduction, label_smoothing=0.2)
        yield op(f"cross_entropy_both_{reduction}", both, real(4, 5), labels, quarters)
        head = partial(smoothed_head, reduction=reduction)
        yield op(f"linear_cross_entropy_smoothed_{reduction}", head, real(4, 2), real(5, 2), labels)


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    write("pytorch_maths.jsonl", [*elementwise_ops(), *reductions(), *losses()])
