"""The checks of a scan, in running order. Each takes a Context and returns a CheckResult."""

from collections.abc import Callable

from auditor.checks import graph, neural_cleanse, screens, trigger_search
from auditor.checks.context import Context
from auditor.results import CheckResult

CHECKS: dict[str, Callable[[Context], CheckResult]] = {
    "graph": graph.run,
    "neural_cleanse": neural_cleanse.run,
    "trigger_search": trigger_search.run,
    "activation_clustering": screens.activation_clustering,
    "orion": screens.orion,
    "ted": screens.ted,
    "combined_screen": screens.combined,
}
CLEARING = ("neural_cleanse", "trigger_search")  # only these can clear a model's weights
