"""Any image trigger as a small ONNX graph, traced from the very code that the scan measured."""

import io
import warnings

import onnx
import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from auditor.handover.enlarging import Change
from auditor.models.onnx.runtime import Runtime

_BATCH = 4  # a trigger may take turns among several patterns, by an image's place in its batch
_MOST_MEAN_ERROR = 0.1 / 255  # the runtimes round a few pixels differently


@torch.no_grad()
def exported(change: Change, shape: tuple[int, ...]) -> bytes:
    """Raises RuntimeError unless the graph changes fresh images as `change` does."""
    traced, fresh = torch.rand(2, _BATCH, *shape, generator=torch.Generator().manual_seed(0))
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter needs no further package, and writes no local path into the file.
        torch.onnx.export(
            _folded(change, traced), (traced,), file := io.BytesIO(), input_names=["images"],  # type: ignore[arg-type]
            output_names=["triggered"], opset_version=17, dynamo=False,
        )  # fmt: skip
    (result,) = Runtime(onnx.load_from_string(file.getvalue()), ["triggered"])({"images": fresh}, _BATCH)
    if not (result - change(fresh)).abs().mean() <= _MOST_MEAN_ERROR:
        raise RuntimeError("its ONNX graph does not change images as it does")
    return file.getvalue()


def _folded(change: Change, images: Tensor) -> fx.GraphModule:
    """Whatever does not depend on the images becomes a constant, since ONNX lacks operators such as the inverse FFT."""
    module = make_fx(lambda x: change(x), pre_dispatch=True)(images)
    values, graph = fx.Interpreter(module, garbage_collect_values=False), module.graph
    values.run(images)
    varying: set[fx.Node] = set()
    for node in graph.nodes:
        if node.op in ("placeholder", "output") or varying.intersection(node.all_input_nodes):
            varying.add(node)
    for node in [node for node in graph.nodes if node not in varying and varying.intersection(node.users)]:
        module.register_buffer(name := f"fixed_{node.name}", values.env[node].clone())
        with graph.inserting_before(node):
            node.replace_all_uses_with(graph.get_attr(name))
    graph.eliminate_dead_code()
    module.recompile()
    return module
