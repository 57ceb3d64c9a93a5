"""Lets a notebook show a result as HTML. The package hands in the renderer, since this layer cannot import reports."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayed:
    render: ClassVar[Callable[[Any], str]]

    def _repr_html_(self) -> str:
        return Displayed.render(self)
