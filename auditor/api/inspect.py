"""What was understood of a model, without searching it: the call behind `bdaudit inspect`."""

from typing import Any, Unpack

from auditor.loading.load import feeds_of, load_subject, open_model
from auditor.loading.options import ModelOptions
from auditor.models.model import Model
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.opening import ModelSource
from auditor.models.run import Run

Facts = list[tuple[str, str]]


def inspect_model(model: ModelSource, clean: Any = None, **options: Unpack[ModelOptions]) -> tuple[Facts, str | None]:
    """(name, value) facts, and why the model does not fit the clean set, if it does not."""
    network = open_model(model, options, any_candidate=True)
    if clean is None:
        feed = next(feeds_of(network, None, options, Run()))[0]
        fit = [("preprocessing", f"{feed.modality.encoding.describe()} (not checked: give --clean)")]
        return _facts(feed.model, fit), None
    subject = load_subject(network, clean, options)
    fit = [
        ("task", subject.task.name),
        ("preprocessing", subject.modality.encoding.describe()),
        (f"clean {subject.modality.name}s", str(len(subject.labels))),
        ("labels", subject.label_map.describe() if subject.label_map else "none"),
        ("accuracy", str(subject.accuracy)),
        *(("left out", f"{name}: {why}") for name, why in subject.clean.skipped.items()),
        *(("note", note) for note in subject.notes),
    ]
    return _facts(subject.model, fit), subject.unfit


def _facts(model: Model, fit: Facts) -> Facts:
    network, identity = model.network, model.network.identity
    search = f"forward only: {network.no_gradient}" if network.no_gradient else "can run"
    graph = (
        "ONNX only" if not isinstance(network, OnnxNetwork) else "can run" if network.runs_in_torch else "cannot run"
    )
    return [
        ("format", identity.format),
        ("sha256", identity.sha256),
        *(("with", f"{name} {digest}") for name, digest in identity.files.items()),
        *([("commit", identity.commit)] if identity.commit else []),
        *(("could also serve", name) for name in network.alternatives),
        ("outputs", str(model.width)),
        *fit,
        *(("layer", f"{layer.name} {list(model.layer_shapes[layer])}") for layer in model.layers),
        ("graph", graph),
        ("trigger search", search),
        ("input screens", "can run" if model.layers else "cannot run: no hidden layer"),
    ]
