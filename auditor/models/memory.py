"""Tells running out of memory from a fault of the model."""

import torch

# What the CPU allocators of torch and onnxruntime, and CUDA's libraries, say in a plain RuntimeError.
_SIGNS = (
    "DefaultCPUAllocator", "bad_alloc", "bad allocation", "out of memory", "ALLOC_FAILED",
    "Failed to allocate memory", "is smaller than requested bytes",
)  # fmt: skip


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)
