"""What the ops of index_catalog.cpp mean in PyTorch."""

import torch
from pytorch_ops import Ops, Type, converted
from torch import Tensor
from torch.nn import functional


class IndexOps(Ops):
    """Differs: indices may be u8 or i32."""

    def gather(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        return x.gather(dim, index.long())

    def index_select(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        return x.index_select(dim, index.long())

    def one_hot(self, indices: Tensor, classes: int) -> Tensor:
        return functional.one_hot(indices.long(), classes)

    def scatter_add(self, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        """Differs: types are promoted even outside autocast, and a source larger than the index has a gradient."""
        x, source = converted(torch.promote_types(x.dtype, source.dtype), x, source)
        return x.scatter_add(dim, index.long(), source[tuple(map(slice, index.shape))])

    def topk(self, x: Tensor, k: int, dim: int, largest: bool) -> tuple[Tensor, ...]:
        """Differs: ties have an order, which is that of a stable sort."""
        found = x.sort(dim=dim, descending=largest, stable=True)
        return tuple(part.narrow(dim, 0, k) if x.dim() > 0 else part for part in found)

    def cumsum(self, x: Tensor, dim: int, dtype: Type) -> Tensor:
        return x.cumsum(dim, dtype=dtype or (self._raised(x.dtype) if x.is_floating_point() else None))
