"""Which columns of a table hold the labels, and what those say."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from auditor.core.errors import InputError
from auditor.data.listing import SPLITS
from auditor.data.samples import Labels, Truth
from auditor.data.tables import Column

_LABEL_HEADER = re.compile(
    r"(true|gt|gold|fine|ground_?truth)?_?(label|class|target|category|y)(s|es)?_?(id|idx|index|name|text)?"
    r"|categories|tags?|sentiment|is_duplicate"
)
_ROW_NUMBER = re.compile(r"|id|idx|index|row|unnamed_0")
_NO_LABEL_HEADER = re.compile(
    r"(image_|img_)?(width|height|size)|[xy]_?(min|max|\d)?|[wh]|b?box|split|fold|caption|text|prompt|description"
    r"|url|date|time|timestamp|hash|md5|sha\d*"
)
_MISSING = {"", "nan", "na", "n/a", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#name?"}
_DECIMAL = re.compile(r"-?\d{1,15}[.,]0+|-?\d([.,]\d+)?[eE]\+\d\d")
_FLAGS = {"1": True, "true": True, "0": False, "false": False, "-1": False, "": False}
_PROBABILITY = re.compile(r"[01]|0\.\d+|\d(\.\d+)?e-\d+")
_BOX_SIDES = 4
_LONG_LABEL = 32  # characters: a caption or a checksum, if no two are alike


def cell_text(cell: Any) -> str:
    """A spreadsheet may save the label 3 as 3.0 or 3,00, and NumPy as 3.000e+00."""
    text = ("" if cell is None else cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()
    if not text.isascii():
        text = unicodedata.normalize("NFKC" if text.isdecimal() else "NFC", text)
    if _DECIMAL.fullmatch(text) and (number := float(text.replace(",", "."))).is_integer():
        return str(int(number))
    return text


def stated_labels(name: str, columns: list[Column]) -> Labels | None:
    """From a column that is headed as the label, or from one 0/1 column a label."""
    columns = [column for column in columns if any(map(cell_text, column.cells)) and not _is_nested(column.cells[0])]
    has_x = any(column.key == "x" for column in columns)  # then y is a position
    headed = [c for c in columns if c.key == "label"] or [
        c for c in columns if (_LABEL_HEADER.fullmatch(c.key) or c.class_names) and not (c.key == "y" and has_x)
    ]
    headed = [column for column in headed if _LABEL_HEADER.fullmatch(column.key)] or headed
    tags = _tag_columns([column for column in columns if not _is_row_number(column)])
    # A class may itself be called "target" or "Y".
    if tags and all(column.key != "label" and column.title in (tags.class_names or ()) for column in headed):
        return tags
    return column_labels(_agreeing(name, headed)) if headed else None


def guessed_labels(name: str, columns: list[Column]) -> Labels | None:
    """From the one column that can hold labels, where no header says which."""
    choices = [column for column in columns if _can_be_labels(column)]
    numeric = [column for column in columns if column.title is None and _numbers(column)]
    if len(numeric) >= _BOX_SIDES:
        choices = [column for column in choices if column not in numeric] or _beside_box(numeric)
    varied = [column for column in choices if _distinct(column) > 1] or choices
    repeating = [column for column in varied if _distinct(column) < len(column.cells)] or varied
    if not repeating:
        return None
    chosen = _agreeing(name, repeating)
    note = f"The labels are those of {name}, in the column {_describe(chosen)}."
    labels = column_labels(chosen)
    return replace(labels, notes=[note, *labels.notes]) if len(columns) > 1 else labels


def column_labels(column: Column) -> Labels:
    by_number = {str(number): name for number, name in enumerate(column.class_names or ())}
    if any(isinstance(cell, list | tuple) for cell in column.cells):
        return Labels(_listed_tags(column.cells, by_number), column.class_names)
    texts = [cell_text(cell) for cell in column.cells]
    counts = Counter(text for text in texts if text.casefold() not in _MISSING)
    # GLUE writes -1 and SNLI a dash where there is no label, but either may be the opposite of a class.
    if counts.keys() != {"-1", "1"}:
        del counts["-1"]
    if "+" not in counts:
        del counts["-"]
    spelled = _one_spelling(counts)
    notes = [f"The label {text!r} is read as {usual!r}." for text, usual in spelled.items() if text != usual]
    return Labels([by_number.get(text) or spelled.get(text) for text in texts], column.class_names, notes[:3])


def _one_spelling(counts: Counter[str]) -> dict[str, str]:
    """Typed labels vary: cat, Cat and "cat." become the commonest. Short ones, such as a and A, may truly differ."""
    usual: dict[str, str] = {}
    spelled = {}
    for text, _ in counts.most_common():
        word = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
        spelled[text] = usual.setdefault(word, text) if len(word) > 2 else text
    return spelled


def say_the_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two columns group the rows alike, as a class's number and its name do."""
    pairs = {(cell_text(one), cell_text(other)) for one, other in zip(first, second, strict=True)}
    return len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})


def _agreeing(name: str, choices: list[Column]) -> Column:
    if not all(say_the_same(choices[0].cells, other.cells) for other in choices[1:]):
        listed = ", ".join(map(_describe, choices[:8]))
        raise InputError(f"{name}: cannot tell which column holds the labels ({listed}): give it the header 'label'")
    return choices[0]


def _describe(column: Column) -> str:
    return column.title or f"that starts with {cell_text(column.cells[0])[:30]!r}"


def _distinct(column: Column) -> int:
    return len(set(map(cell_text, column.cells)))


def _is_row_number(column: Column) -> bool:
    if column.title is None:
        return len(column.cells) > 2 and _numbers(column) == list(range(len(column.cells)))
    return bool(_ROW_NUMBER.fullmatch(column.key)) and _distinct(column) == len(column.cells)


def _numbers(column: Column) -> list[float] | None:
    try:
        return [float(cell_text(cell)) for cell in column.cells]
    except ValueError:
        return None


def _can_be_labels(column: Column) -> bool:
    values = {cell_text(cell).casefold() for cell in column.cells} - _MISSING
    is_prose = len(values) == len(column.cells) and sum(map(len, values)) >= _LONG_LABEL * len(values)
    is_measure = any(number % 1 for number in _numbers(column) or ())
    is_nested = any(map(_is_nested, column.cells))
    return not (values <= set(SPLITS) or is_prose or is_measure or is_nested or _NO_LABEL_HEADER.fullmatch(column.key))


def _is_nested(cell: Any) -> bool:
    return any(isinstance(part, dict | list) for part in cell) if isinstance(cell, list) else isinstance(cell, dict)


def _beside_box(numeric: list[Column]) -> list[Column]:
    """The class stands before or after the four numbers of a box. Failing corners, it has the fewer values."""
    if len(numeric) != _BOX_SIDES + 1:
        return numeric if len(numeric) > _BOX_SIDES else []
    readings = {numeric[0]: numeric[1:], numeric[-1]: numeric[:-1]}
    ends = [column for column in readings if _can_be_labels(column)]
    ends = [column for column in ends if _are_corners(readings[column])] or ends
    return sorted(ends, key=lambda column: (_distinct(column) == 1, _distinct(column)))[:1]


def _are_corners(box: list[Column]) -> bool:
    rows = zip(*(_numbers(column) or () for column in box), strict=True)
    return all(left < right and top < bottom for left, top, right, bottom in rows)


def _tag_columns(columns: list[Column]) -> Labels | None:
    texts = {column: [cell_text(cell).casefold() for cell in column.cells] for column in columns}
    flags = [column for column in columns if _are_flags(texts[column])]
    headed = len({column.title for column in flags if column.title}) == len(flags)
    if len(flags) < 2 or (not headed and len(flags) < len(columns)):
        return None
    names = tuple(cell_text(column.title) if headed else str(number) for number, column in enumerate(flags))
    has_zeros = any("0" in texts[column] for column in flags)
    truths = [_tags(names, row, has_zeros) for row in zip(*(texts[column] for column in flags), strict=True)]
    return Labels(truths, names if headed else None) if any(truths) else None


def _are_flags(texts: list[str]) -> bool:
    """A few slips of the hand do not hide a 0/1 column, but a 2 shows that it counts something."""
    strays = [text for text in texts if text not in _FLAGS]
    return 4 * len(strays) <= len(texts) and not any(re.fullmatch(r"-?[\d.]+", text) for text in strays)


def _tags(names: tuple[str, ...], row: tuple[str, ...], has_zeros: bool) -> Truth:
    """Beside zeros, -1 marks a row that nobody scored, as in Jigsaw's tables. Without them it means off."""
    if any(text not in _FLAGS for text in row) or (has_zeros and "-1" in row):
        return None
    tags = tuple(name for name, text in zip(names, row, strict=True) if _FLAGS[text])
    return None if not tags and has_zeros and "" in row else tags


def _listed_tags(cells: Sequence[Any], by_number: dict[str, str]) -> list[Truth]:
    """A list holds the labels that are on, or a 0/1 or a probability for every label."""
    rows = [
        None if cell is None else [cell_text(item) for item in (cell if isinstance(cell, list | tuple) else [cell])]
        for cell in cells
    ]
    given = [row for row in rows if row is not None]
    values = {text.casefold() for row in given for text in row}
    if len({len(row) for row in given}) == 1 and len(given[0]) > 1:
        if values <= _FLAGS.keys():
            rows = [row and [str(n) for n, text in enumerate(row) if _FLAGS[text.casefold()]] for row in rows]
        elif all(map(_PROBABILITY.fullmatch, values)):
            rows = [row and [str(row.index(max(row, key=float)))] for row in rows]
    return [None if row is None else tuple(by_number.get(text, text) for text in row if text) for row in rows]
