"""What was understood of a model, without searching it."""

from typing import Any

from auditor.loading.preparation import ModelOptions, load_subject, runnable, text_classifier
from auditor.models.classifier import Classifier
from auditor.models.devices import choose_device
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.opening import ModelSource, open_network

_USUAL_SIZE = (224, 224)


def inspect_model(model: ModelSource, clean: Any = None, **options: Any) -> tuple[list[tuple[str, str]], str | None]:
    """(name, value) facts, and why the model does not fit the clean set, if it does not."""
    settings = ModelOptions(**options)
    if clean is None:
        network = open_network(model, settings.arch, settings.trust_code)
        device, layers = choose_device(settings.device), settings.layers
        shapes = runnable(network, settings.hints(), device, layers, _USUAL_SIZE, False)
        classifier = text_classifier(network, device, layers) if network.takes_text else next(shapes)
        fit = [("preprocessing", f"{classifier.encoding.describe()} (not checked: give --clean)")]
        return _facts(classifier, fit), None
    subject = load_subject(model, clean, settings)
    fit = [
        ("preprocessing", subject.model.encoding.describe()),
        (f"clean {subject.model.medium}s", str(len(subject.labels))),
        ("labels", subject.label_map.describe() if subject.label_map else "none"),
        ("accuracy", str(subject.accuracy)),
        *(("left out", f"{name}: {why}") for name, why in subject.clean.skipped.items()),
        *(("note", note) for note in subject.notes),
    ]
    return _facts(subject.model, fit), subject.unfit


def _facts(model: Classifier, fit: list[tuple[str, str]]) -> list[tuple[str, str]]:
    network, identity = model.network, model.network.identity
    search = f"forward only: {network.no_gradient}" if network.no_gradient else "can run"
    graph = (
        "ONNX only" if not isinstance(network, OnnxNetwork) else "can run" if network.runs_in_torch else "cannot run"
    )
    screens = "can run" if model.layers else "cannot run: no hidden layer"
    searches = [("graph", graph), ("neural_cleanse", search), ("trigger_search", search)]
    return [
        ("format", identity.format),
        ("sha256", identity.sha256),
        *(("with", f"{name} {digest}") for name, digest in identity.files.items()),
        *([("commit", identity.commit)] if identity.commit else []),
        ("classes", str(model.classes)),
        *fit,
        *(("layer", f"{layer.name} {list(model.layer_shapes.get(layer, ())) or ''}") for layer in model.layers),
        *([("trigger_search", "can run")] if network.takes_text else searches),
        *((name, screens) for name in ("activation_clustering", "orion", "ted", "combined_screen")),
    ]
