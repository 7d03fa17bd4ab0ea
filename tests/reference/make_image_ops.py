"""Writes pytorch_image.jsonl: PyTorch's answers for tests/ops/image_cases.cpp.

Run it from any folder with PyTorch 2.13: python make_image_ops.py
"""

from collections.abc import Iterator

import torch
from make_reference import Record, op, real, write
from torch.nn.functional import adaptive_avg_pool2d, conv1d, conv2d, conv_transpose2d, interpolate, pad


def convolutions() -> Iterator[Record]:
    yield op("conv2d_dilated", lambda x, w: conv2d(x, w, None, (2, 1), (1, 2), (3, 2)), real(2, 7, 3), real(2, 2, 2, 3))
    yield op("conv2d_grouped", lambda x, w, b: conv2d(x, w, b, groups=2), real(2, 4, 3, 2), real(6, 2, 2, 1), real(6))
    yield op(
        "conv2d_depthwise",
        lambda x, w, b: conv2d(x, w, b, (1, 2), 1, (2, 1), 2),
        *(real(2, 2, 4, 3), real(2, 1, 2, 3), real(2)),
    )
    yield op("conv1d", lambda x, w, b: conv1d(x, w, b, 2, 1, 3, 2), real(2, 4, 7), real(2, 2, 2), real(2))
    yield op("conv1d_unbatched", conv1d, real(2, 5), real(3, 2, 3))
    yield op("conv_transpose2d", lambda x, w, b: conv_transpose2d(x, w, b, 2), real(2, 2, 2), real(2, 3, 2, 2), real(3))
    yield op(
        "conv_transpose2d_spread",
        lambda x, w, b: conv_transpose2d(x, w, b, (3, 1), (1, 0), (2, 1), 2, (1, 2)),
        *(real(1, 4, 2, 2), real(4, 1, 2, 2), real(2)),
    )


def resizings() -> Iterator[Record]:
    yield op("adaptive_avg_pool2d", lambda x: adaptive_avg_pool2d(x, (3, 4)), real(2, 5, 3))
    yield op("adaptive_avg_pool2d_global", lambda x: adaptive_avg_pool2d(x, 1), real(2, 2, 2, 3))
    yield op("nearest_size", lambda x: interpolate(x, (2, 7)), real(1, 2, 5, 3))
    yield op("nearest_factor", lambda x: interpolate(x, scale_factor=(1.7, 2)), real(1, 1, 4, 2))
    yield op("bilinear_size", lambda x: interpolate(x, (2, 7), mode="bilinear"), real(1, 2, 5, 3))
    yield op("bilinear_factor", lambda x: interpolate(x, None, (1.7, 0.6), "bilinear"), real(1, 1, 4, 4))
    yield op("bilinear_corners", lambda x: interpolate(x, (5, 1), None, "bilinear", True), real(2, 1, 4, 3))
    yield op("pad_constant", lambda x: pad(x, (2, -1, 0, 1, -1, 1), value=1.5), real(2, 2, 3))
    for mode in ("reflect", "replicate", "circular"):
        yield op(f"pad_{mode}", lambda x, mode=mode: pad(x, (2, 1, 0, 1, 1, 0), mode), real(1, 2, 2, 3))
        yield op(f"pad_{mode}_cropping", lambda x, mode=mode: pad(x, (-1, 3, 1, -1), mode), real(2, 3, 4))


def main() -> None:
    torch.set_default_dtype(torch.float64)
    write("pytorch_image.jsonl", [*convolutions(), *resizings()])


if __name__ == "__main__":
    main()
