"""Trades tensors with PyTorch and NumPy through DLPack, in its versioned form and the older one.

./run package && pip install torch numpy
python tests/interop/dlpack_peers.py
"""

import ctypes
import subprocess
import sys
import tempfile
import weakref
from ctypes import c_bool, c_char_p, c_size_t, c_void_p, py_object, pythonapi
from pathlib import Path
from typing import Any

import numpy
import torch

ROOT = Path(__file__).parents[2]
NAMES = {False: (b"dltensor", b"used_dltensor"), True: (b"dltensor_versioned", b"used_dltensor_versioned")}

capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
rename_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, py_object, c_char_p)(("PyCapsule_SetName", pythonapi))
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", pythonapi))


def require(condition: bool, claim: str) -> None:
    print(f"{'ok' if condition else 'FAILED'}: {claim}", flush=True)
    if not condition:
        sys.exit(1)


def load_bridge() -> ctypes.PyDLL:
    libraries = ROOT / "build-package/src"
    # pip puts PyTorch's headers in its package, and conda in the environment.
    includes = [f"-I{folder}/include" for folder in (ROOT, Path(torch.__file__).parent, sys.prefix)]
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lhalftape"]
    with tempfile.TemporaryDirectory() as folder:
        source, output = ROOT / "tests/interop/dlpack_bridge.cpp", f"{folder}/bridge.so"
        subprocess.run(["g++", "-std=c++20", "-shared", "-fPIC", *includes, source, *linking, "-o", output], check=True)
        library = ctypes.PyDLL(output)
    library.through_halftape.argtypes = [c_void_p, c_bool, c_bool]
    library.through_halftape.restype = c_void_p
    library.live_bytes.restype = c_size_t
    return library


bridge = load_bridge()


class ThroughHalftape:
    """An array on its way back from halftape, for either peer's from_dlpack."""

    def __init__(self, array: torch.Tensor | numpy.ndarray, versioned: bool, add: bool = False) -> None:
        self.name, used = NAMES[versioned]
        capsule = array.__dlpack__(max_version=(1, 0) if versioned else None)
        self.managed = bridge.through_halftape(capsule_pointer(capsule, self.name), versioned, add)
        if self.managed:
            rename_capsule(capsule, used)

    def __dlpack__(self, **_: object) -> Any:  # noqa: ANN401 (a capsule has no type)
        return new_capsule(self.managed, self.name, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)


def check_pytorch(versioned: bool) -> None:
    for name in ("bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"):
        whole = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, name))
        for view in (whole, whole.permute(2, 0, 1)[1::2], whole[1, 2, 3], whole[:, :1].expand(2, 5, 4), whole[:0]):
            same, doubled = (torch.from_dlpack(ThroughHalftape(view, versioned, add)) for add in (False, True))
            right = torch.equal(same, view) and torch.equal(doubled, view + view) and doubled.dtype == view.dtype
            require(right and same.data_ptr() == view.data_ptr(), f"PyTorch's {name} {tuple(view.shape)} is shared")


def check_numpy(versioned: bool) -> None:
    for name in ("bool", "uint8", "int32", "int64", "float16", "float32", "float64"):
        view = numpy.arange(24).reshape(4, 6).astype(name).T[1::2]
        same, doubled = (numpy.from_dlpack(ThroughHalftape(view, versioned, add)) for add in (False, True))
        right = numpy.array_equal(same, view) and numpy.array_equal(doubled, view + view)
        require(right and numpy.shares_memory(same, view), f"NumPy's {name} is shared")

    array = numpy.ones(3)
    alive = weakref.ref(array)
    tensor = torch.from_dlpack(ThroughHalftape(array, versioned))
    refused = [ThroughHalftape(bad, versioned).managed for bad in (array[::-1], array.astype("int16"))]
    require(refused == [None, None], "negative strides and int16 are refused")
    del array
    require(alive() is not None, "NumPy's array lives while PyTorch has it from halftape")
    del tensor
    require(alive() is None, "and no longer")


def main() -> None:
    for versioned in (False, True):
        check_pytorch(versioned)
        check_numpy(versioned)
    frozen = numpy.frombuffer(bytes([1, 2, 3]), dtype="uint8")
    copy = numpy.from_dlpack(ThroughHalftape(frozen, True))
    require(copy.tolist() == [1, 2, 3] and not numpy.shares_memory(copy, frozen), "a read-only array is copied")
    require(bridge.live_bytes() == 3, "halftape counts what it has lent")
    del copy
    require(bridge.live_bytes() == 0, "and has it all back")


if __name__ == "__main__":
    main()
