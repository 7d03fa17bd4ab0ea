"""Writes pytorch_index.jsonl: PyTorch's answers for the ops of ops/indexing.h, as make_reference.py does."""

from collections.abc import Iterator

import torch
from make_reference import Record, op, real, write
from torch import Tensor
from torch.nn import functional


def index_ops() -> Iterator[Record]:
    def add_rows(x: Tensor, index: Tensor, source: Tensor) -> Tensor:
        return x.scatter_add(0, index[:, None].expand_as(source), source)

    pairs = torch.tensor([[3, 0, 3], [1, 1, 2]])
    ties = torch.tensor([[1.0, 3, 0, 3, 1], [2, 2, 2, -0.0, 0]])
    yield op("gather", lambda x, index: x.gather(1, index), real(3, 4), pairs)
    yield op("gather_first", lambda x, index: x.gather(0, index), real(4, 3), pairs)
    yield op("index_select", lambda x, index: x.index_select(1, index), real(2, 3, 2), torch.tensor([2, 0, 2, 2]))
    yield op("scatter_add", lambda x, index, source: x.scatter_add(-1, index, source), real(3, 4), pairs, real(2, 3))
    yield op("scatter_add_rows", add_rows, real(3, 5), torch.tensor([2, 0, 2, 2]), real(4, 5))
    yield op("one_hot", lambda index: functional.one_hot(index, 5), pairs)
    yield op("masked_fill", lambda x, mask: x.masked_fill(mask, -1.5), real(2, 3), torch.tensor([True, False, True]))
    yield op("masked_fill_tensor", torch.masked_fill, real(3), real(2, 3) > 0, real())
    yield op("topk", lambda x: x.topk(3).values, real(2, 7))
    yield op("topk_smallest", lambda x: x.topk(2, 0, largest=False).values, real(5, 3))
    yield op("topk_indices", lambda x: x.topk(4, 1).indices, real(2, 4, 3))
    # PyTorch's topk leaves the order of ties open, and its stable sort does not.
    yield op("topk_ties", lambda x: x.sort(descending=True, stable=True).values[:, :4], ties)
    yield op("cumsum", lambda x: x.cumsum(-1), real(2, 37))
    yield op("cumsum_columns", lambda x: x.cumsum(1), real(2, 3, 5))
    yield op("roll", lambda x: x.roll((1, -6), (0, -1)), real(3, 2, 4))
    yield op("roll_flat", lambda x: x.T.roll(2), real(3, 2))
    yield op("flip", lambda x: x.flip(0, -1), real(2, 3, 3))
    yield op("tril", torch.tril, real(2, 3, 5))
    yield op("triu", lambda x: x.triu(-1), real(5, 3))


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    write("pytorch_index.jsonl", index_ops())
