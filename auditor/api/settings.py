"""The keyword arguments that several calls share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from auditor.evaluation.supplied import Known, require_coherent
from auditor.loading.inputs import input_files
from auditor.loading.load import open_model
from auditor.loading.options import ModelOptions
from auditor.models.network import Network
from auditor.models.opening import ModelSource
from auditor.triggers import BaseTrigger, Trigger

_OneTrigger = BaseTrigger | str | os.PathLike[str]
Triggers = _OneTrigger | Sequence[_OneTrigger] | None


class KnownAndOptions(Known, ModelOptions, total=False):
    pass


def split(settings: KnownAndOptions) -> tuple[Known, ModelOptions]:
    known = cast(Known, {name: value for name, value in settings.items() if name in Known.__optional_keys__})
    require_coherent(known)
    return known, cast(ModelOptions, {name: value for name, value in settings.items() if name not in known})


def open_triggers(given: Triggers) -> list[BaseTrigger]:
    several = [given] if isinstance(given, BaseTrigger | str | os.PathLike) else given or ()
    return [each if isinstance(each, BaseTrigger) else Trigger.load(each) for each in several]


def open_repaired(repaired: ModelSource | None, options: ModelOptions) -> Network | None:
    """A repair keeps the model's form, so the copy opens as the original does."""
    if repaired is None:
        return None
    return open_model(repaired, {"arch": options.get("arch"), "trust_code": options.get("trust_code", False)})


def files_read(model: Any, base: Any, *others: Any) -> list[Path]:
    """Of a model and its base, and of any other arguments that name files."""
    return input_files([model, base], others)
