"""The operator table against the node test cases that ship with the onnx package."""

import warnings
from collections import Counter

import numpy as np
import onnx
import torch
from onnx.backend.test.case.node import collect_testcases

from auditor.models.onnx.graph import Graph
from auditor.models.onnx.ops import OPERATORS, Unsupported
from auditor.models.onnx.program import Program

_TYPES = {"float32", "float64", "bool", "uint8", "int8", "int16", "int32", "int64"}


def _arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def _outcome(case):
    inputs, expected = map(_arrays, case.data_sets[0])
    if not all(isinstance(a, np.ndarray | np.generic) and a.dtype.name in _TYPES for a in (*inputs, *expected)):
        return "other types"
    graph = Graph(case.model, "no image input")
    if graph.unsupported:
        return "declined"
    graph.constants |= {
        v.name: torch.from_numpy(np.array(a)) for v, a in zip(case.model.graph.input, inputs, strict=True)
    }
    try:
        results = Program(graph).run({graph.input: torch.zeros(1)}, [value.name for value in case.model.graph.output])
    except Unsupported:
        return "declined"
    except Exception as error:
        return f"raised {error!r}"
    pairs = zip(results, expected, strict=True)
    same = all(r.shape == e.shape and np.allclose(r.numpy(), e, 1e-3, 1e-5, equal_nan=True) for r, e in pairs)
    return "passed" if same else "wrong"


def test_every_operator_is_right_or_declines():
    with warnings.catch_warnings(action="ignore"):
        cases = [c for c in collect_testcases(None) if len(c.model.graph.node) == 1]
    cases = [case for case in cases if case.model.graph.node[0].op_type in OPERATORS]
    outcomes = {case.name: _outcome(case) for case in cases}
    assert {name: o for name, o in outcomes.items() if o not in ("passed", "declined", "other types")} == {}
    passed = Counter(case.model.graph.node[0].op_type for case in cases if outcomes[case.name] == "passed")
    assert passed.total() > 600
    assert {case.model.graph.node[0].op_type for case in cases} - set(passed) == set()
