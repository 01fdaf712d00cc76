"""What C++ asks of PyTorch and CuPy for arrays on a GPU: their current stream, and their memory."""

import importlib
import math
import sys
from typing import Any

from tilefold import _torch_private as private


def _is_tensor(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def current_stream(array: Any) -> int:
    """The handle of the current stream on the array's device."""
    if _is_tensor(array):
        return int(private.cuda_stream(array.get_device()))
    with array.device:
        return int(sys.modules["cupy"].cuda.get_current_stream().ptr)


def wait_for_stream(array: Any) -> None:
    if _is_tensor(array):
        sys.modules["torch"].cuda.current_stream(array.device).synchronize()
        return
    with array.device:
        sys.modules["cupy"].cuda.get_current_stream().synchronize()


def workspace(array: Any, size: int) -> tuple[int, object]:
    """The address of `size` bytes from the array's allocator, and the object that owns them."""
    if _is_tensor(array):
        tensor = array.new_empty(size, dtype=sys.modules["torch"].uint8)
        return tensor.data_ptr(), tensor
    with array.device:
        memory = sys.modules["cupy"].cuda.alloc(size)
        return memory.ptr, memory


def import_array(foreign: Any, device: int) -> Any:
    """A foreign array as PyTorch's or CuPy's, since a run needs a stream and an allocator."""
    if torch := sys.modules.get("torch"):
        return torch.from_dlpack(foreign)
    cupy = importlib.import_module("cupy")
    with cupy.cuda.Device(device):  # CuPy imports only from its current device.
        return cupy.from_dlpack(foreign)


def empty_cupy_array(
    like: Any, dtype: Any, shape: tuple[int, ...], byte_strides: tuple[int, ...]
) -> Any:
    cupy = sys.modules["cupy"]
    with like.device:
        memory = cupy.cuda.alloc(math.prod(shape) * dtype.itemsize)
        return cupy.ndarray(shape, dtype, memory, byte_strides)
