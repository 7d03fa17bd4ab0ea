"""What the ops of image_catalog.cpp mean in PyTorch."""

from pytorch_ops import LeftOut, Ops, Sizes
from torch import Tensor
from torch.nn import functional

PAD_MODES = ("constant", "reflect", "replicate", "circular")


def require_channels(x: Tensor) -> None:
    if x.shape[-3] == 0:
        raise LeftOut("resizing no channels")


class ImageOps(Ops):
    def _convolved(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> list[Tensor]:
        if weight.numel() == 0:
            raise LeftOut("a convolution with no channels or no filters")
        return self._lowered(x, weight, bias)

    def conv2d(self, x: Tensor, weight: Tensor, bias: Tensor | None, _: int, groups: int, *window: Sizes) -> Tensor:
        return functional.conv2d(*self._convolved(x, weight, bias), *window, groups)

    def conv1d(self, x: Tensor, weight: Tensor, bias: Tensor | None, _: int, groups: int, *window: Sizes) -> Tensor:
        return functional.conv1d(*self._convolved(x, weight, bias), *window, groups)

    def conv_transpose2d(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, _: int, groups: int, *window: Sizes
    ) -> Tensor:
        stride, padding, dilation, extra = window
        return functional.conv_transpose2d(*self._convolved(x, weight, bias), stride, padding, extra, groups, dilation)

    def adaptive_avg_pool2d(self, x: Tensor, size: Sizes) -> Tensor:
        require_channels(x)
        return functional.adaptive_avg_pool2d(x, size)

    def interpolate(self, x: Tensor, size: Sizes | None, factor: float | None, linear: bool, corners: bool) -> Tensor:
        require_channels(x)
        mode, align_corners = ("bilinear", bool(corners)) if linear else ("nearest", None)
        return functional.interpolate(x.to(self._raised(x.dtype)), size, factor, mode, align_corners)

    def pad(self, x: Tensor, amounts: Sizes, mode: int, value: float) -> Tensor:
        """Differs: every mode takes any number of leading dimensions."""
        if PAD_MODES[mode] == "constant":
            return functional.pad(x, amounts, value=value)
        leading, padded = x.shape[: -len(amounts) // 2], x.shape[-len(amounts) // 2 :]
        result = functional.pad(x.reshape(leading.numel(), 1, *padded), amounts, PAD_MODES[mode])
        return result.reshape(*leading, *result.shape[2:])
