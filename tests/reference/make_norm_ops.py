"""Writes pytorch_norm.jsonl: PyTorch's answers for batch norm and group norm, as make_reference.py does."""

from collections.abc import Iterator

import torch
from make_reference import Record, encode, op, positive, real, set_waves, wave, write
from torch import Tensor, nn
from torch.nn import functional


def norm_ops() -> Iterator[Record]:
    def training(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
        return functional.batch_norm(x, None, None, weight, bias, training=True, eps=eps)

    def evaluation(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.batch_norm(x, torch.tensor([-1, 0.0, 1]), torch.tensor([0.5, 1.5, 2.5]), weight, bias)

    yield op("batch_norm", training, real(2, 3, 3, 3), real(3), real(3))
    yield op("batch_norm_plain", lambda x: training(x, eps=0.5), real(5, 3))
    yield op("batch_norm_evaluation", evaluation, real(2, 3, 5), positive(3), real(3))
    yield op("group_norm", lambda x, w, b: functional.group_norm(x, 2, w, b), real(2, 4, 1, 3), real(4), real(4))
    yield op("group_norm_plain", lambda x: functional.group_norm(x, 1, eps=0.5), real(3, 5))


def trained(name: str, module: nn.Module, *shape: int) -> Record:
    """The state after three batches, and then the result of a fourth in evaluation."""
    set_waves(module)
    for phase in range(3):
        module((phase + 1) * wave(torch.Size(shape), phase) + phase)
    output = module.eval()(wave(torch.Size(shape), 3))
    state = {key: encode(value) for key, value in module.state_dict().items()}
    return {"name": name, "state": state, "output": encode(output)}


def main() -> None:
    torch.set_default_dtype(torch.float64)
    modules = [
        trained("BatchNorm2d", nn.BatchNorm2d(3), 2, 3, 2, 2),
        trained("BatchNorm1d_momentum", nn.BatchNorm1d(3, eps=0.1, momentum=0.7, affine=False), 4, 3),
        trained("BatchNorm1d_average", nn.BatchNorm1d(2, momentum=None), 2, 2, 3),
        trained("BatchNorm1d_untracked", nn.BatchNorm1d(2, track_running_stats=False), 5, 2),
        trained("GroupNorm", nn.GroupNorm(2, 4, eps=0.1), 2, 4, 2),
        trained("GroupNorm_plain", nn.GroupNorm(1, 2, affine=False), 2, 2, 3),
    ]
    write("pytorch_norm.jsonl", [*norm_ops(), *modules])


if __name__ == "__main__":
    main()
