"""Optional libraries."""

import importlib
from types import ModuleType

from auditor.core.errors import InputError


def optional(name: str, purpose: str, extra: str = "hub") -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {name}: run `pip install {name}`, or install bdaudit with its [{extra}] extra"
        ) from error
