"""Writes pytorch_shape.jsonl: pieces of tensors, recurrent modules and the decoder layer."""

from collections.abc import Callable, Iterator

import torch
from make_reference import Record, encode, module_case, op, real, set_waves, wave, write
from torch import Tensor, nn


def weighted(pieces: tuple[Tensor, ...]) -> Tensor:
    return torch.cat([(i + 1) * piece.flatten() for i, piece in enumerate(pieces)])


def pieces() -> Iterator[Record]:
    yield op("select", lambda x: x.select(1, -2) * x.select(1, 0), real(2, 3, 2))
    yield op("split", lambda x: weighted(x.split(3, -1)), real(2, 7))
    yield op("split_sizes", lambda x: weighted(x.split([1, 0, 4])), real(5, 2))
    yield op("chunk", lambda x: weighted(x.chunk(4, 1)), real(2, 6))
    yield op("unbind", lambda x: weighted(x.unbind(1)), real(2, 3, 2))
    yield op("stack", lambda a, b: torch.stack([a, b, a], -2), real(2, 3), real(2, 3))
    yield op("slices_of_views", lambda x: weighted(tuple(x.T[t].reshape(2, 2)[1] for t in (0, 2, 0))), real(4, 3))


def recurrent_case(name: str, module: nn.Module, shape: tuple[int, ...], state: tuple[int, ...] | None) -> Record:
    """The inputs and the seed are waves, so that only the results are stored."""
    set_waves(module)
    count = 0 if state is None else 2 if "lstm" in name else 1
    x, *states = (wave(torch.Size(s or ()), 20 + i).requires_grad_() for i, s in enumerate([shape] + count * [state]))
    result = module(x, tuple(states) if count == 2 else states[0] if count else None)
    output = torch.cat([part.flatten() for part in torch.utils._pytree.tree_leaves(result)])
    output.backward(wave(output.shape, 30))
    return {
        "name": name,
        "output": encode(output),
        "grads": [encode(leaf.grad) for leaf in (x, *states)],
        "parameters": {key: encode(value.grad) for key, value in module.named_parameters()},
    }


def recurrent() -> Iterator[Record]:
    for name, kind, cell in (("lstm", nn.LSTM, nn.LSTMCell), ("gru", nn.GRU, nn.GRUCell)):
        yield recurrent_case(name, kind(2, 3, 2), (19, 2, 2), (2, 2, 3))
        both = kind(2, 2, 2, batch_first=True, bidirectional=True)
        yield recurrent_case(f"{name}_bidirectional", both, (2, 18, 2), (4, 2, 2))
        yield recurrent_case(f"{name}_unbatched", kind(2, 3, bias=False), (3, 2), None)
        yield recurrent_case(f"{name}_cell", cell(2, 3), (2, 2), (2, 3))


def decoders() -> Iterator[Record]:
    padding = torch.tensor([[False, False, True], [False, False, False]])
    future = torch.ones(2, 2, dtype=torch.bool).triu(1)

    def calling(layer: nn.Module) -> Callable[[Tensor], Tensor]:
        return lambda x: layer(x[:, :2], x * x, future, memory_key_padding_mask=padding)

    for name, first in (("decoder_post_norm", False), ("decoder_pre_norm", True)):
        layer = nn.TransformerDecoderLayer(4, 2, 6, dropout=0, batch_first=True, norm_first=first)
        yield module_case(name, layer, calling(layer))


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    write("pytorch_shape.jsonl", [*pieces(), *recurrent(), *decoders()])
