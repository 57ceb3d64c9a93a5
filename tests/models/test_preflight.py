import torch

from auditor.models.onnx.ops import OPERATORS
from tests.support import SAMPLES, subject_of


def test_a_torch_form_that_differs_from_onnxruntime_is_dropped(monkeypatch):
    assert subject_of(SAMPLES / "clean.onnx").model.network.no_gradient is None
    monkeypatch.setitem(OPERATORS, "Relu", lambda node, x: 1.2 * torch.relu(x))
    assert "differs from onnxruntime" in (subject_of(SAMPLES / "clean.onnx").model.network.no_gradient or "")
