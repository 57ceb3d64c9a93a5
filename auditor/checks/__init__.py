"""The checks of a scan, in running order. Each takes a Context and returns a CheckResult."""

from collections.abc import Callable
from typing import Any

from auditor.checks import graph, insertions, neural_cleanse, screens, trigger_search
from auditor.checks.context import Context
from auditor.checks.image_context import ImageContext
from auditor.core.results import CheckResult

Checks = dict[str, Callable[[Any], CheckResult]]
_SCREENS: Checks = {
    "activation_clustering": screens.activation_clustering,
    "orion": screens.orion,
    "ted": screens.ted,
    "combined_screen": screens.combined,
}
CHECKS: Checks = {
    "graph": graph.run,
    "neural_cleanse": neural_cleanse.run,
    "trigger_search": trigger_search.run,
    **_SCREENS,
}
TEXT_CHECKS: Checks = {"trigger_search": insertions.run, **_SCREENS}
CONTEXTS: dict[str, type[Context]] = {"image": ImageContext, "text": insertions.TextContext}
