"""What the ops of index_catalog.cpp mean in PyTorch."""

from pytorch_ops import Ops


class IndexOps(Ops):
    pass
