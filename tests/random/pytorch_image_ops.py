"""What the ops of image_catalog.cpp mean in PyTorch."""

from pytorch_ops import Ops


class ImageOps(Ops):
    pass
