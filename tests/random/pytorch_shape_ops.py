"""What the ops of shape_catalog.cpp mean in PyTorch."""

import torch
from pytorch_ops import LeftOut, Ops, at_least_fp32
from torch import Tensor

Pieces = Tensor | tuple[Tensor, ...]


def one_or_several(pieces: tuple[Tensor, ...]) -> Pieces:
    return pieces[0] if len(pieces) == 1 else pieces


class ShapeOps(Ops):
    def split(self, x: Tensor, size: int, dim: int) -> Pieces:
        return one_or_several(x.split(size, dim))

    def chunk(self, x: Tensor, chunks: int, dim: int) -> Pieces:
        return one_or_several(x.chunk(chunks, dim))

    def unbind(self, x: Tensor, dim: int) -> Pieces:
        return one_or_several(x.unbind(dim))

    def stack(self, dim: int, *tensors: Tensor) -> Tensor:
        return torch.stack(tensors, dim)

    def recurrence(self, x: Tensor, h: Tensor, c: Tensor | None, *rest: Tensor | bool | None) -> tuple[Tensor, ...]:
        """Differs: an LSTM's c is at least FP32."""
        if x.numel() == 0:
            raise LeftOut("a recurrence over no rows")
        *weights, reverse = rest
        x, h, *weights = self._lowered(x, h, *(weight for weight in weights if weight is not None))
        settings = (weights, len(weights) == 4, 1, 0.0, True, False, False)
        x = x.flip(0) if reverse else x
        if c is None:
            output, *last = torch.gru(x, h[None], *settings)
        else:
            output, *last = torch.lstm(x, (h[None], c[None].to(x.dtype)), *settings)
            last[1] = last[1].to(at_least_fp32(x))
        return output.flip(0) if reverse else output, *(state[0] for state in last)
