"""Writes pytorch.jsonl: PyTorch's answers, in FP64, for the tests to compare with.

Run it from any folder with PyTorch 2.13: python make_reference.py
"""

import json
import math
import random
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Record = dict[str, Any]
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
NAMES = {dtype: name for name, dtype in DTYPES.items()}
draws = random.Random(0)


def encode(tensor: Tensor) -> Record:
    values = [float(f"{value:.8g}") for value in tensor.detach().double().flatten().tolist()]
    return {"dtype": NAMES[tensor.dtype], "shape": list(tensor.shape), "values": values}


def real(*shape: int) -> Tensor:
    """Distinct, non-zero multiples of 1/32: exact in every type, and away from kinks."""
    steps = draws.sample([step for step in range(-64, 65) if step != 0], math.prod(shape))
    return torch.tensor(steps).reshape(shape) / 32


def positive(*shape: int) -> Tensor:
    return real(*shape).abs() + 0.25


def wave(shape: torch.Size, phase: int) -> Tensor:
    """The same as wave() in tests/support/tensors.cpp."""
    return 0.5 * torch.sin(0.7 * torch.arange(math.prod(shape)) + phase).reshape(shape)


def op(name: str, function: Callable[..., Tensor], *inputs: Tensor) -> Record:
    leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    output = function(*leaves)
    record: Record = {"name": name, "inputs": [encode(x) for x in inputs], "output": encode(output)}
    if output.requires_grad:
        seed = real(*output.shape)
        output.backward(seed)
        record["seed"] = encode(seed)
        record["grads"] = [None if x.grad is None else encode(x.grad) for x in leaves]
    return record


def elementwise_ops() -> Iterator[Record]:
    for name in ("add", "sub", "mul", "maximum", "minimum"):
        yield op(name, getattr(torch, name), real(2, 1, 3), real(2, 1) + 1 / 64)
    yield op("div", torch.div, real(2, 3), positive(3))
    yield op("pow", torch.pow, positive(2, 3), real(3))
    yield op("scalars", lambda x: (2 - x) * 3 + 1 / x - x / 4, positive(5))
    yield op("pow_scalars", lambda x: x**2 + x**3 + 2**x, real(5))
    yield op("kinks", lambda x: x.relu() + x.abs() + x.maximum(-x) + x**0, torch.tensor([-1, 0, 2.0]))
    yield op("where", torch.where, real(2, 3) > 0, real(3), real(2, 1))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        yield op(name, getattr(torch, name), torch.tensor([[1.0], [2.0]]), torch.tensor([1, 2, 1.5]))
    for name in ("neg", "abs", "exp", "tanh", "sigmoid", "relu"):
        yield op(name, getattr(torch, name), real(11))
    for name in ("log", "sqrt"):
        yield op(name, getattr(torch, name), positive(11))
    yield op("silu", functional.silu, real(11))
    yield op("gelu", functional.gelu, real(11))
    yield op("gelu_tanh", lambda x: functional.gelu(x, approximate="tanh"), real(11))


def shape_ops() -> Iterator[Record]:
    yield op("sum", torch.sum, real(2, 3))
    yield op("sum_dims", lambda x: x.sum((0, -1), keepdim=True), real(2, 3, 2))
    yield op("mean", torch.mean, real(2, 3))
    yield op("mean_dim", lambda x: x.mean(1), real(2, 3, 2))
    yield op("max", torch.max, real(2, 3))
    yield op("max_ties", torch.max, torch.tensor([1.0, 3, 2, 3]))
    yield op("max_dim", lambda x: x.max(1).values, real(2, 3, 2))
    yield op("max_dim_ties", lambda x: x.max(-1, keepdim=True).values, torch.tensor([[1.0, 3, 3]]))
    yield op("argmax", torch.argmax, real(3, 4))
    yield op("argmax_dim", lambda x: x.argmax(0), real(3, 4))
    yield op("reshape", lambda x: x.transpose(0, 2).reshape(-1, 4), real(2, 3, 2))
    yield op("permute", lambda x: x.permute(2, 0, 1), real(2, 3, 2))
    yield op("slice", lambda x: x[:, 1:-1:2], real(2, 7))
    yield op("expand", lambda x: x.unsqueeze(1).expand(2, -1, 2, -1).squeeze(-1), real(3, 1))
    yield op("cat", lambda a, b: torch.cat([a, b, a], -1), real(2, 3), real(2, 1))


def network_ops() -> Iterator[Record]:
    attention = functional.scaled_dot_product_attention
    labels = torch.tensor([[1, -100, 4], [0, 2, 2]])

    def loss(logits: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
        flat = functional.cross_entropy(logits.flatten(0, -2), targets.flatten(), reduction=reduction)
        return flat.reshape(targets.shape) if reduction == "none" else flat

    def add_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.cat([x + residual, functional.layer_norm(x + residual, (5,), weight, bias)])

    yield op("matmul", torch.matmul, real(2, 3), real(3, 4))
    yield op("matmul_transposed", lambda a, b: a.T @ b.T, real(3, 2), real(4, 3))
    yield op("matmul_batched", torch.matmul, real(2, 1, 2, 3), real(3, 3, 2))
    yield op("matmul_shared", torch.matmul, real(2, 2, 3), real(3, 2))
    yield op("matmul_vectors", lambda v, m: (v @ m) @ (v @ m) + (m.T @ v), real(3), real(3, 2))
    yield op("linear", functional.linear, real(2, 2, 3), real(5, 3), real(5))
    yield op("linear_vector", functional.linear, real(3), real(2, 3))
    yield op("embedding", functional.embedding, torch.tensor([[2, 0], [2, 3]]), real(4, 3))
    yield op("layer_norm", lambda x, w, b: functional.layer_norm(x, (5,), w, b), real(3, 5), real(5), real(5))
    yield op("layer_norm_plain", lambda x: functional.layer_norm(x, (2, 3), eps=0.5), real(2, 2, 3))
    yield op("add_layer_norm", add_norm, real(2, 5), real(2, 5), real(5), real(5))
    yield op("softmax", lambda x: x.softmax(-1), real(2, 5))
    yield op("softmax_dim", lambda x: x.softmax(0), real(3, 2))
    yield op("log_softmax", lambda x: x.log_softmax(1), real(2, 3, 2))
    yield op("mse_loss", functional.mse_loss, real(2, 3), real(2, 3))
    for reduction in ("mean", "sum", "none"):
        yield op(f"cross_entropy_{reduction}", lambda x, t, r=reduction: loss(x, t, r), real(2, 3, 5), labels)
        yield op(
            f"linear_cross_entropy_{reduction}",
            lambda x, w, b, t, r=reduction: loss(functional.linear(x, w, b), t, r),
            *(real(2, 3, 3), real(5, 3), real(5), labels),
        )
    yield op("attention", attention, real(2, 2, 3), real(1, 4, 3), real(2, 4, 2))
    yield op(
        "attention_causal",
        lambda q, k, v: attention(q, k, v, is_causal=True, scale=0.75),
        *(real(1, 2, 3, 2), real(1, 2, 4, 2), real(1, 2, 4, 2)),
    )
    allowed = torch.tensor([[True, False, True], [False, False, True]])
    yield op("attention_boolean_mask", attention, real(2, 2, 2), real(2, 3, 2), real(2, 3, 2), allowed)
    yield op(
        "attention_additive_mask",
        lambda q, k, v, mask: attention(q, k, v, mask / 2),
        *(real(2, 2), real(3, 2), real(3, 2), torch.tensor([[1, 0, -3]])),
    )


def image_ops() -> Iterator[Record]:
    conv2d, max_pool2d, avg_pool2d = functional.conv2d, functional.max_pool2d, functional.avg_pool2d
    yield op("conv2d", conv2d, real(2, 2, 4, 3), real(3, 2, 2, 2), real(3))
    yield op("conv2d_strided", lambda x, w: conv2d(x, w, None, (2, 3), (1, 2)), real(2, 6, 5), real(2, 2, 3, 2))
    yield op("conv2d_by_rows", lambda x, w, b: conv2d(x, w, b, 2, 3), real(2, 1, 6, 3), real(2, 1, 3, 3), real(2))
    yield op("max_pool2d", lambda x: max_pool2d(x, 2), real(2, 2, 5, 4))
    yield op("max_pool2d_overlapping", lambda x: max_pool2d(x, (3, 2), (2, 1), 1), real(2, 5, 3))
    yield op("max_pool2d_ties", lambda x: max_pool2d(x, 2, 1), torch.ones(1, 3, 3))
    yield op("avg_pool2d", lambda x: avg_pool2d(x, 2), real(2, 1, 4, 5))
    yield op("avg_pool2d_overlapping", lambda x: avg_pool2d(x, (3, 2), (2, 1), 1), real(2, 5, 3))
    yield op("flatten", lambda x: x.transpose(1, 2).flatten(1, 2), real(2, 3, 2, 2))


def decoder_ops() -> Iterator[Record]:
    def add_norm(x: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
        return torch.cat([x + residual, functional.rms_norm(x + residual, (5,), weight, 1e-6)])

    def rotate(x: Tensor, positions: Tensor, scale: float) -> Tensor:
        """Each pair is a complex number."""
        angles = positions[..., None, None] * torch.tensor([1, 0.25, 0.03125])
        turned = torch.complex(*x.chunk(2, -1)) * scale * torch.exp(1j * angles)
        return torch.cat([turned.real, turned.imag], -1)

    def attend(q: Tensor, k: Tensor, v: Tensor, offset: int, reach: Tensor) -> Tensor:
        distance = torch.arange(q.shape[-2])[:, None] + offset - torch.arange(k.shape[-2])
        allowed = (distance >= 0) & (distance <= reach[:, None, :, None])
        return functional.scaled_dot_product_attention(q, k, v, allowed, enable_gqa=True)

    yield op("rms_norm", lambda x, w: functional.rms_norm(x, (5,), w, 1e-6), real(3, 5), real(5))
    yield op("rms_norm_plain", lambda x: functional.rms_norm(x, (2, 3), eps=0.5), real(2, 2, 3))
    yield op("add_rms_norm", add_norm, real(2, 5), real(2, 5), real(5))
    yield op("swiglu", lambda gate, up: functional.silu(gate) * up, real(11), real(11))
    yield op("rotary", lambda x, at: rotate(x, at, 1), real(2, 2, 2, 6), torch.tensor([3, 131072]))
    positions = torch.tensor([[0, 1, 0], [257, 256, -2]], dtype=torch.int32)
    yield op("rotary_scaled", lambda x, at: rotate(x, at, 1.25), real(2, 3, 1, 6), positions)
    yield op(
        "attention_grouped",
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        *(real(2, 4, 2, 2), real(1, 2, 3, 2), real(2, 2, 3, 1)),
    )
    yield op(
        "attention_window",
        lambda q, k, v: attend(q, k, v, 2, torch.tensor([[1]])),
        *(real(1, 2, 3, 2), real(1, 2, 5, 2), real(1, 2, 5, 2)),
    )
    yield op(
        "attention_documents",
        lambda q, k, v, at: attend(q, k, v, 0, at),
        *(real(2, 2, 4, 2), real(2, 1, 4, 2), real(2, 1, 4, 2)),
        torch.tensor([[0, 1, 0, 1], [0, 0, 1, 2]], dtype=torch.int32),
    )


def promotions() -> Record:
    def kinds(dtype: torch.dtype) -> dict[str, Tensor]:
        return {"vector": torch.ones(1, dtype=dtype), "point": torch.ones((), dtype=dtype)}

    torch.set_default_dtype(torch.float32)
    table = {}
    for name, dtype in DTYPES.items():
        for kind, left in kinds(dtype).items():
            rights = [right for other in DTYPES.values() for right in kinds(other).values()]
            table[f"{name} {kind}"] = " ".join(NAMES[(left * right).dtype] for right in [*rights, True, 2, 2.0])
    torch.set_default_dtype(torch.float64)
    return {"name": "promotions", "table": table}


def set_waves(module: nn.Module) -> None:
    for phase, parameter in enumerate(module.parameters()):
        parameter.data = wave(parameter.shape, phase)


def module_case(name: str, module: nn.Module, run: Callable[[Tensor], Tensor]) -> Record:
    set_waves(module)
    record = op(name, run, real(2, 3, 4))
    record["parameters"] = {key: encode(value.grad) for key, value in module.named_parameters()}
    return record


def modules() -> Iterator[Record]:
    padding = torch.tensor([[False, False, True], [False, False, False]])
    future = torch.ones(3, 3, dtype=torch.bool).triu(1)
    post = nn.TransformerEncoderLayer(4, 2, 6, dropout=0, batch_first=True)
    yield module_case("encoder_post_norm", post, lambda x: post(x, future, padding))
    pre = nn.TransformerEncoderLayer(4, 2, 6, 0, "gelu", batch_first=True, norm_first=True, bias=False)
    yield module_case("encoder_pre_norm", pre, lambda x: pre(x, future))
    cross = nn.MultiheadAttention(4, 2, batch_first=True)
    yield module_case("cross_attention", cross, lambda x: cross(x[:, :2], x, x * x, padding)[0])


def optimizer_case(name: str, make: Callable[[Any], torch.optim.Optimizer], clip: float) -> Record:
    """The second parameter has its own group, and no gradient in step 1."""
    weights = [wave(torch.Size([size]), size).requires_grad_() for size in (5, 3)]
    optimizer = make([{"params": weights[:1]}, {"params": weights[1:], "lr": 0.03, "weight_decay": 0.5}])
    for step in range(5):
        weights[0].grad = wave(weights[0].shape, step)
        weights[1].grad = None if step == 1 else wave(weights[1].shape, 2 * step)
        if clip:
            nn.utils.clip_grad_norm_(weights, clip)
        optimizer.step()
    return {"name": name, "weights": [encode(weight) for weight in weights]}


class Lion(torch.optim.Optimizer):
    """Algorithm 2 of "Symbolic Discovery of Optimization Algorithms" (Chen et al., 2023)."""

    def __init__(self, groups: list[Record], lr: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                momentum = self.state[weight].get("momentum", 0)
                direction = torch.sign(0.9 * momentum + 0.1 * weight.grad)
                weight.sub_(group["lr"] * (direction + group["weight_decay"] * weight))
                self.state[weight]["momentum"] = 0.99 * momentum + 0.01 * weight.grad


def lion_records() -> Iterator[Record]:
    yield op("sign", lambda x: x.sign() * x + x.sign(), real(3, 5))
    yield optimizer_case("lion", lambda groups: Lion(groups, 0.1, 0.2), 0.5)


def gpt_losses() -> Record:
    width, length, vocab, steps = 8, 5, 11, 6

    def activation(x: Tensor) -> Tensor:
        return functional.gelu(x, approximate="tanh")

    blocks = [
        nn.TransformerEncoderLayer(width, 2, 4 * width, 0, activation, batch_first=True, norm_first=True)
        for _ in range(2)
    ]
    wte, wpe, final_norm = nn.Embedding(vocab, width), nn.Embedding(length, width), nn.LayerNorm(width)
    model = nn.ModuleList([wte, wpe, *blocks, final_norm])
    set_waves(model)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2]},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.95), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda i: (i + 1) / 2 if i < 2 else 0.1 + 0.45 * (1 + math.cos(math.pi * (i - 2) / (steps - 2)))
    )
    tokens = (torch.arange(3 * (length + 1)) ** 2 % vocab).reshape(3, -1)
    losses = []
    for _ in range(steps):
        x = wte(tokens[:, :-1]) + wpe.weight
        for block in blocks:
            x = block(x, torch.ones(length, length, dtype=torch.bool).triu(1))
        loss = functional.cross_entropy((final_norm(x) @ wte.weight.T).flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
    return {"name": "gpt", "tokens": encode(tokens), "losses": encode(torch.stack(losses))}


def write(name: str, records: Iterable[Record]) -> None:
    lines = (json.dumps(record, separators=(",", ":")) + "\n" for record in records)
    Path(__file__).with_name(name).write_text("".join(lines))


def main() -> None:
    torch.set_default_dtype(torch.float64)
    records = [*elementwise_ops(), *shape_ops(), *network_ops(), promotions(), *modules(), gpt_losses()]
    records += [
        optimizer_case("sgd", lambda groups: torch.optim.SGD(groups, 0.1, weight_decay=0.1), 0),
        optimizer_case("sgd_momentum", lambda groups: torch.optim.SGD(groups, 0.1, 0.9), 0.5),
        optimizer_case("sgd_nesterov", lambda groups: torch.optim.SGD(groups, 0.1, 0.9, nesterov=True), 0),
        optimizer_case("adamw", lambda groups: torch.optim.AdamW(groups, 0.1), 0.5),
    ]
    records += [*image_ops(), *decoder_ops()]
    records += lion_records()
    write("pytorch.jsonl", records)


if __name__ == "__main__":
    main()
