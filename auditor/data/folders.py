"""A set of image files. Its labels come from tables, from a plain list, or from the names of its folders."""

from dataclasses import replace
from functools import partial

from auditor.core.errors import InputError
from auditor.core.text import decode_text, lines
from auditor.data.columns import say_the_same
from auditor.data.images import Pixels, load
from auditor.data.label_files import LabelSearch, candidates, is_list, is_meant_for_labels, is_own_result, never_read
from auditor.data.label_tables import Finder, LabelTable, read_label_table
from auditor.data.listing import SPLITS, Files, suffix
from auditor.data.samples import Labels, SampleSet, Truth, sample_set
from auditor.data.tables import JSON_SUFFIXES


def from_folder(title: str, files: Files, images: list[str]) -> SampleSet:
    by_folder = _folder_labels(images)
    has_classes = len(set(by_folder.values())) > 1  # a lone folder may only wrap the images
    search, names = LabelSearch(files, images), candidates(files, images)
    search.read(name for name in names if is_meant_for_labels(name))
    if not (has_classes or search.tables or search.faults):
        search.read(name for name in names if not is_meant_for_labels(name))
    # Beside class folders, a JSON file without a label key describes something else.
    tables = _consistent(
        [t for t in search.tables if t.stated or not has_classes or suffix(t.name) not in JSON_SUFFIXES]
    )
    class_names = next(filter(None, [tuple(search.listed), *(table.class_names for table in tables)]), None)
    notes = [f"Not used for labels: {fault}." for fault in search.faults]
    truths: dict[str, Truth] = dict(by_folder)
    if tables:
        truths = {image: truth for table in tables for image, truth in table.truths.items() if truth is not None}
        known = set(truths.values())
        truths = {image: label for image, label in by_folder.items() if label in known} | truths
    elif not has_classes and _is_one_label_an_image(search.listed, images, wrapped=bool(by_folder)):
        truths, class_names = dict(zip(images, search.listed, strict=True)), None
    elif not has_classes:
        notes = _why_no_labels(search, files, images, wrapped=bool(by_folder))
    return _as_set(title, files, images, Labels([truths.get(image) for image in images], class_names, notes), tables)


def from_table(name: str, data: bytes, files: Files, images: list[str]) -> SampleSet:
    """The images that one table names."""
    if is_own_result(name, data):
        raise InputError(f"{name} is a result that bdaudit wrote, not a table of labels: give the folder of images")
    if table := read_label_table(name, data, Finder(images)):
        named = [image for image in images if image in table.truths]
        notes = [] if table.has_labels else [_only_names(name)]
        return _as_set(name, files, named, Labels([table.truths[n] for n in named], table.class_names, notes), [table])
    listed, folders = lines(decode_text(name, data)) if is_list(name) else [], set(_folder_labels(images).values())
    if len(folders) > 1 or not _is_one_label_an_image(listed, images, wrapped=bool(folders)):
        raise InputError(_names_none(name, images))
    return _as_set(name, files, images, Labels(listed), [])


def _as_set(title: str, files: Files, images: list[str], labels: Labels, tables: list[LabelTable]) -> SampleSet:
    readers = Pixels([partial(load, files[image]) for image in images]).readers()
    notes = [*labels.notes, *(note for table in tables[:1] for note in table.notes)]
    skipped = {name: "listed, but not there" for table in tables for name in table.missing}
    return replace(sample_set(title, images, readers, replace(labels, notes=notes)), skipped=skipped)


def _folder_labels(images: list[str]) -> dict[str, str]:
    """The first folder level that tells images apart, below any wrapping folder or train/val level."""
    folders = {image: image.split("/")[:-1] for image in images}
    deepest = max(map(len, folders.values()))
    for level in range(deepest):
        labels = {image: parts[level] for image, parts in folders.items() if len(parts) > level}
        names = {name.casefold() for name in labels.values()}
        if not names <= set(SPLITS) and (len(names) > 1 or level == deepest - 1):
            return labels
    return {}


def _consistent(tables: list[LabelTable]) -> list[LabelTable]:
    """Each split may have its own table. Of two about the same images, one must be headed as labels, or both agree."""
    kept: list[LabelTable] = []
    owners: dict[str, LabelTable] = {}
    for table in sorted(tables, key=lambda table: not table.stated):
        rival = next((owners[image] for image in table.truths if image in owners), None)
        shared = [image for image in table.truths if rival and image in rival.truths]
        theirs, ours = ([either.truths[image] for image in shared] for either in (rival or table, table))
        if theirs == ours:
            kept.append(table)
            owners |= dict.fromkeys(table.truths, table)
        elif rival and rival.stated == table.stated and not say_the_same(theirs, ours):
            raise InputError(f"{rival.name} and {table.name} label the images differently: give one of them as the set")
    return kept


def _is_one_label_an_image(listed: list[str], images: list[str], wrapped: bool) -> bool:
    """Beside a lone folder, which may be a class, only repeats tell such a list from one of class names."""
    repeats = 2 * len(set(listed)) <= len(listed)
    if listed and repeats and len(listed) != len(images):
        raise InputError(f"the list of labels has {len(listed)} lines for {len(images)} images: name the image in each")
    return len(listed) == len(images) and (repeats or not wrapped)


def _why_no_labels(search: LabelSearch, files: Files, images: list[str], wrapped: bool) -> list[str]:
    if search.faults:
        raise InputError(search.faults[0])
    if search.unrelated and not wrapped:
        raise InputError(_names_none(search.unrelated[0], images))
    notes = [_only_names(name) for name in search.unlabelled[:1]]
    notes += [f"Not used for labels: {_names_none(name, images)}." for name in search.unrelated[:1]]
    if unread := never_read(files, images):
        more = f" and {len(unread) - 1} more files like it" * (len(unread) > 1)
        notes.append(f"Labels are not read from {unread[0]}{more}: for labels, give a CSV with file and label columns.")
    return notes


def _only_names(name: str) -> str:
    return f"{name} names the images, but none of its columns holds labels."


def _names_none(name: str, images: list[str]) -> str:
    return f"no row of {name} names one of the images, such as {images[0]}, beside a label"
