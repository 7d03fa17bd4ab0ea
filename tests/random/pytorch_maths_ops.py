"""What the ops of maths_catalog.cpp mean in PyTorch."""

from pytorch_ops import Ops


class MathsOps(Ops):
    pass
