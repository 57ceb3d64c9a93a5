"""The reference runtime: onnxruntime on the CPU, with limits on its time and memory."""

import functools
import threading
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.models.memory import is_out_of_memory
from auditor.models.onnx.program import filled

VERSION: str = onnxruntime.__version__
_LARGEST_BATCH = 128
_BATCH_PIXELS, _BATCH_TOKENS = 16 * 3 * 224 * 224, 4096


@functools.cache
def _limit_memory() -> None:
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    arena = onnxruntime.OrtArenaCfg({"max_mem": limits.RUNTIME_BYTES, "arena_extend_strategy": 1})
    onnxruntime.create_and_register_allocator(memory, arena)


def _unsafe_optimisers(model: onnx.ModelProto) -> list[str]:
    """Folding constants would run outside both limits.

    Without it, a cubic Resize of position embeddings is moved behind a Transpose, where onnxruntime cannot run it.
    """
    modes = (attribute.s for node in model.graph.node if node.op_type == "Resize" for attribute in node.attribute)
    transposers = ["TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider"] if b"cubic" in modes else []
    return ["ConstantFolding", *transposers]


def _cpu_batch(x: Tensor) -> int:
    """A caller on a GPU passes batches that would break the limits on a CPU."""
    return max((_BATCH_TOKENS if x.dim() == 2 else _BATCH_PIXELS) // max(x[0].numel(), 1), 1)


class Runtime:
    """Gives `outputs`, which may be any values of the graph. It gets bytes, never a path, so it reads no file."""

    def __init__(self, model: onnx.ModelProto, outputs: Sequence[str]) -> None:
        self._types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        self._outputs = list(outputs)
        self._largest_batch = _LARGEST_BATCH
        declared = {value.name for value in model.graph.output}
        # Concatenated protobuf messages merge, which adds outputs without copying the weights.
        extra = onnx.ModelProto(
            graph=onnx.GraphProto(
                output=[onnx.ValueInfoProto(name=n) for n in dict.fromkeys(outputs) if n not in declared]
            )
        )
        _limit_memory()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.load_model_format", "ONNX")  # never guessed from the bytes
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString() + extra.SerializeToString(),
                options,
                providers=["CPUExecutionProvider"],
                disabled_optimizers=_unsafe_optimisers(model),
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"onnxruntime cannot load the model: {first_line(error)}") from error

    def __call__(self, feeds: Mapping[str, Tensor], fixed_batch: int | None) -> list[Tensor]:
        x = next(iter(feeds.values()))
        rows = {name: filled(value.detach().cpu(), fixed_batch or 1) for name, value in feeds.items()}
        arrays = {name: self._typed(name, value) for name, value in rows.items()}
        count = len(next(iter(rows.values())))
        groups = self._in_groups(arrays, count, fixed_batch or _cpu_batch(x), may_split=not fixed_batch)
        results = [
            torch.from_numpy(np.concatenate([np.atleast_1d(p) for p in parts])) for parts in zip(*groups, strict=True)
        ]
        return [result[: len(result) * len(x) // count].float().to(x.device) for result in results]

    def _in_groups(
        self, arrays: dict[str, np.ndarray], count: int, size: int, may_split: bool
    ) -> list[list[np.ndarray]]:
        size = min(size, count, self._largest_batch) if may_split else size
        try:
            return [self._run({name: a[n : n + size] for name, a in arrays.items()}) for n in range(0, count, size)]
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if size == 1 or not may_split:
                limit = f"{limits.RUNTIME_BYTES // 2**30} GiB"
                raise InputError(f"the model needs more memory than there is, or than the limit of {limit}") from error
        self._largest_batch = size // 2
        return self._in_groups(arrays, count, size, may_split)

    def _typed(self, name: str, values: Tensor) -> np.ndarray:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self._types[name])
        if values.is_floating_point() and np.issubdtype(dtype, np.integer):
            values = values.round().clamp(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.ascontiguousarray(values.numpy(), dtype)

    def _run(self, batch: dict[str, np.ndarray]) -> list[np.ndarray]:
        options = onnxruntime.RunOptions()
        timer = threading.Timer(limits.RUNTIME_SECONDS, setattr, (options, "terminate", True))
        timer.start()
        try:
            return list(self._session.run(self._outputs, batch, options))
        except Exception as error:
            if options.terminate:
                raise InputError(f"the model ran for more than {limits.RUNTIME_SECONDS} s on one batch") from error
            raise RuntimeError(_cause(error)) from error
        finally:
            timer.cancel()


def _cause(error: Exception) -> str:
    """A failed allocation is told after a long path and a C++ signature, which a short message would cut off."""
    return "onnxruntime ran out of memory" if is_out_of_memory(RuntimeError(str(error))) else first_line(error)
