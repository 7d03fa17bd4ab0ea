"""What the ops of norm_catalog.cpp mean in PyTorch."""

from pytorch_ops import Ops


class NormOps(Ops):
    pass
