"""The checks of a scan. Each reads an Audit and returns a CheckResult, or None if it does not apply to the model."""

from collections.abc import Callable

from auditor.checks import graph, neural_cleanse, screens, trigger_search
from auditor.checks.audit import Audit
from auditor.core.results import CheckResult

Check = Callable[[Audit], CheckResult | None]
SCREENS: dict[str, Check] = {
    "activation_clustering": screens.activation_clustering,
    "orion": screens.orion,
    "ted": screens.ted,
    "combined_screen": screens.combined,
}
CHECKS: dict[str, Check] = {
    "graph": graph.run,
    "neural_cleanse": neural_cleanse.run,
    "trigger_search": trigger_search.run,
    **SCREENS,
}
