"""What the ops of shape_catalog.cpp mean in PyTorch."""

from pytorch_ops import Ops


class ShapeOps(Ops):
    pass
