"""What C++ asks of PyTorch and CuPy for arrays on a GPU: their current stream, and their memory."""

import math
import sys
from typing import Any, NamedTuple

from tilefold import _torch_private as private


class Launch(NamedTuple):
    stream: int
    workspace_address: int
    workspace: object  # Owns that memory.


def prepare_launch(array: Any, workspace_bytes: int) -> Launch:
    """The current stream on the array's device, and a workspace from the array's allocator."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        # `torch.cuda.current_stream` builds an object, which takes longer than a small kernel.
        stream = private.cuda_stream(array.get_device())
        if workspace_bytes == 0:
            return Launch(stream, 0, None)
        workspace = array.new_empty(workspace_bytes, dtype=torch.uint8)
        return Launch(stream, workspace.data_ptr(), workspace)
    cuda = sys.modules["cupy"].cuda
    with array.device:
        memory = cuda.alloc(workspace_bytes)
        return Launch(cuda.get_current_stream().ptr, memory.ptr, memory)


def empty_cupy_array(
    like: Any, dtype: Any, shape: tuple[int, ...], byte_strides: tuple[int, ...]
) -> Any:
    cupy = sys.modules["cupy"]
    with like.device:
        memory = cupy.cuda.alloc(math.prod(shape) * dtype.itemsize)
        return cupy.ndarray(shape, dtype, memory, byte_strides)
