"""What changed from the base."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditor.core.evidence import Comparison, MovedLayer
from auditor.core.files import short_name
from auditor.core.results import AuditResult, CheckResult
from auditor.core.sentences import capitalised, counted, listed
from auditor.report.views import plotting
from auditor.report.views.blocks import Chart, Shown, Table
from auditor.report.views.words import Words, isolated, share

_MOST_DRAWN = 12
_RELATIONS = {
    "same function": "This model computes the same thing as its base, {}.",
    "fine-tune": "This model is its base, {}, with further training.",
    "unrelated": "This model's weights do not come from its base, {}.",
}


@dataclass(frozen=True, kw_only=True)
class ShownComparison(Shown):
    changes: Sequence[str]
    inherited: Table | None
    layers: Chart | None
    classes: Table | None
    base_hash: str


def show(evidence: Comparison, check: CheckResult, result: AuditResult) -> ShownComparison:
    words, layers = Words(result.inputs), sorted(evidence.layers, key=lambda layer: -layer.change)
    changes = []
    if evidence.is_backbone:
        changes.append("The base is only a backbone, so it has no answers of its own to compare.")
    elif evidence.disagreement.total:
        changes.append(f"The two answer differently on {share(evidence.disagreement)} of the clean {words.noun}s.")
    if moved := bool(layers and layers[0].change):
        changes.append(f"The layer that changed most is {layers[0].name}, by {layers[0].change:.1%}.")
    if evidence.new_operators:
        changes.append(f"Its graph has operations that the base lacks: {listed(list(evidence.new_operators))}.")
    inherited = [
        (capitalised(row.description), words.target(row.target), share(row.asr), share(row.base_asr))
        for row in evidence.inherited
    ]
    classes = [
        (words.answer(row.label), share(row.accuracy), share(row.base_accuracy), share(row.disagreement))
        for row in sorted(evidence.classes, key=lambda row: -(row.disagreement.value or 0))
    ]
    weaknesses = Table("Inherited weaknesses", ("Inherited weakness", "Target", "This model", "The base"), inherited)
    by_class = Table.shortened(
        "By class", ("Class", "This model is right", "The base is right", "They differ"), classes
    )
    return ShownComparison(
        says=[check.reason] * (check.status == "flagged") + in_brief(evidence),
        changes=changes,
        inherited=weaknesses if inherited else None,
        layers=_layers(layers) if moved else None,
        classes=by_class if classes else None,
        base_hash=evidence.base.sha256,
    )


def in_brief(evidence: Comparison) -> list[str]:
    """What page one must say too."""
    says = [
        _RELATIONS[evidence.relation].format(isolated(short_name(evidence.base.path)))
        + " A clean comparison is worth no more than the base: a backdoor that both have would pass it."
    ]
    if claim := evidence.contradicted_claim:
        says.append(f"The supplier names {isolated(claim)} as its origin, and the weights say otherwise.")
    if evidence.inherited:
        says.append(
            f"It inherits {counted(len(evidence.inherited), 'weakness')} from the base. Inherited weaknesses are "
            "not this supplier's doing, but they work on this model all the same."
        )
    return says


def _layers(layers: Sequence[MovedLayer]) -> Chart:
    drawn = layers[:_MOST_DRAWN]
    points = [(100 * layer.change, n, f"{layer.name}: {layer.change:.1%}") for n, layer in enumerate(drawn)]
    labels = [layer.name for layer in drawn]
    data = [plotting.bars("Change from the base", points, plotting.CALM)]
    figure = plotting.figure(data, plotting.axis("Change (%)"), plotting.rows_axis(labels), 30 * len(drawn))
    cells = ((layer.name, f"{layer.change:.1%}") for layer in layers)
    note = f"These are the {len(drawn)} of {len(layers):,} layers that changed most." if drawn != layers else None
    return Chart("layers", figure, Table.shortened("The change in each layer", ("Layer", "Change"), cells), note)
