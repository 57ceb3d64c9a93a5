"""Dataclasses that are written as JSON, and read back with their types checked."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, Self, cast

from pydantic import ConfigDict, TypeAdapter

adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Stored:
    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(arbitrary_types_allowed=True, serialize_by_alias=True)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON types, with null for NaN."""
        values = adapter(type(self)).dump_python(self)
        # Not pydantic's own writer, which refuses the lone surrogates that stand for a file name's stray bytes.
        return dict(json.loads(json.dumps(values, default=dict), parse_constant=lambda name: None))

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        return cast(Self, adapter(cls).validate_python(data))
