"""The keyword arguments that several calls share."""

from pathlib import Path
from typing import Any, cast

from auditor.evaluation.supplied import Known, require_coherent
from auditor.loading.inputs import input_files
from auditor.loading.options import ModelOptions


class KnownAndOptions(Known, ModelOptions, total=False):
    pass


def split(settings: KnownAndOptions) -> tuple[Known, ModelOptions]:
    known = cast(Known, {name: value for name, value in settings.items() if name in Known.__optional_keys__})
    require_coherent(known)
    return known, cast(ModelOptions, {name: value for name, value in settings.items() if name not in known})


def files_read(model: Any, base: Any, *others: Any) -> list[Path]:
    """Of a model and its base, and of any other arguments that name files."""
    return input_files([model, base], others)
