"""Which of a model's outputs is audited."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from auditor.core.errors import InputError
from auditor.models.flow import Ending, Flow

REMEDY = "Audit a classifier or an encoder"
EMBEDDING_NAMES = ("sentence_embedding", "image_embeds", "text_embeds", "pooler_output")  # in order of preference
_MOST_OUTPUTS = 256


@dataclass(frozen=True)
class Output:
    name: str
    value: str  # in the model's Flow
    shape: tuple[int | None, ...] | None  # of one sample

    @property
    def is_vector(self) -> bool:
        return self.shape is not None and sum(side != 1 for side in self.shape) <= 1

    @property
    def width(self) -> int | None:
        return None if self.shape is None or None in self.shape else math.prod(filter(None, self.shape))


@dataclass(frozen=True)
class Choice:
    output: Output
    ending: Ending
    rivals: tuple[str, ...]  # other heads of the same width, which a server could read instead
    notes: tuple[str, ...]


def choose_output(flow: Flow, outputs: Sequence[Output], wanted: str | None = None) -> Choice:
    names = [output.name for output in outputs]
    if any(re.search("box|detection", name, re.IGNORECASE) for name in names):
        raise InputError(f"not a classifier: it is a detector ({', '.join(names[:4])}). {REMEDY}")
    if len(outputs) > _MOST_OUTPUTS:
        raise InputError(f"the model has {len(outputs):,} outputs; the limit is {_MOST_OUTPUTS}")
    if wanted is not None and wanted not in names:
        raise InputError(f"--weights: the model has no output {wanted!r}. It has: {', '.join(names)}")
    endings = {output: flow.ending(output.value) for output in outputs}
    heads = [output for output in outputs if endings[output].has_head and (output.is_vector or output.shape is None)]
    feeds_a_head = {name for head in heads for name in flow.upstream(endings[head].logits) - {endings[head].logits}}

    def rank(output: Output) -> tuple[int, ...]:
        ending, width = endings[output], output.width or 0
        return (
            output.name == wanted,
            output in heads and ending.logits not in feeds_a_head and output.name not in EMBEDDING_NAMES,
            EMBEDDING_NAMES[::-1].index(output.name) if output.name in EMBEDDING_NAMES else -1,
            output in heads and bool(re.search("logit|prob|score", output.name, re.IGNORECASE)),
            ending.activation is not None,
            output in heads and (width < 64 or width % 32 > 0),  # not a projection, which is wide and round
            flow.depth(output.value),
            output.is_vector,
        )

    chosen, *others = sorted(outputs, key=rank, reverse=True)
    distinct: dict[str, Output] = {endings[chosen].logits: chosen}
    for output in others:
        if chosen in heads and output in heads and (output.width == chosen.width or not output.width):
            distinct.setdefault(endings[output].logits, output)
    notes = [f"Of the model's {len(outputs)} outputs, output {chosen.name!r} is audited."] if others else []
    return Choice(chosen, endings[chosen], tuple(output.name for output in distinct.values())[1:], tuple(notes))
