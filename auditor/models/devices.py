"""Where the work runs, and in what precision."""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext

import torch

from auditor.core.errors import InputError, first_line
from auditor.core.machine import cores

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def choose_device(name: str = "auto") -> torch.device:
    if torch.get_num_threads() > cores():  # torch counts the host's cores, and not a container's share of them
        torch.set_num_threads(cores())
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and _fault("cuda") is None else "cpu")
    if name.partition(":")[0] not in ("cpu", "cuda"):
        raise InputError(f"unknown device {name!r}: use auto, cpu, cuda or cuda:N")
    if fault := _fault(name):
        raise InputError(f"device {name} does not work here: {fault}")
    return torch.device(name)


def _fault(name: str) -> str | None:
    try:
        torch.ones(2, device=name).sum().item()
    except (RuntimeError, AssertionError) as error:
        return first_line(error)
    return None


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def steady_kernels(device: torch.device) -> AbstractContextManager[object]:
    """On a GPU: convolutions that repeat their results, and no TF32, which keeps only ten bits of a float."""
    is_gpu = device.type == "cuda"
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False) if is_gpu else nullcontext()


def keep_freed_memory() -> None:
    """Stop glibc from handing every activation buffer back to the system, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**29)
        libc.mallopt(_M_ARENA_MAX, 1)  # a thread's own arena gives its memory back whatever the threshold
