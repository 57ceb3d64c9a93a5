"""A folder of Parquet files, as the Hugging Face hub keeps a data set: several splits, each in shards."""

from collections import defaultdict
from collections.abc import Callable

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.data.listing import SPLITS, Files, read_bytes, split_of, suffix
from auditor.data.records import parquet_records
from auditor.data.samples import SampleSet
from auditor.data.tables import Table, from_records


def read_shards(files: Files, as_set: Callable[[Table], SampleSet]) -> SampleSet | None:
    """The best split that has labels, since a published test split often has none. None without a Parquet file."""
    splits: dict[str | None, list[str]] = defaultdict(list)
    for name in sorted(files):
        if suffix(name) == ".parquet":
            splits[split_of(name)].append(name)
    chosen = None
    for split in (split for split in (*SPLITS, None) if split in splits):
        notes = [f"Only the {split} split was used."] * (len(splits) > 1)
        found = _joined({name: files[name] for name in splits[split]}, as_set, notes)
        if any(sample.label or sample.tags for sample in found.samples):
            return found
        chosen = chosen or found
    return chosen


def _joined(shards: Files, as_set: Callable[[Table], SampleSet], notes: list[str]) -> SampleSet:
    parts, size = [], 0
    for name, opener in shards.items():
        data = read_bytes(name, opener)
        size += len(data)
        if size > limits.PARQUET_BYTES:
            raise InputError(f"{name} and the shards before it are over {limits.PARQUET_BYTES:,} bytes: give one shard")
        parts.append(as_set(from_records(name, parquet_records(name, data))))
    samples = [sample for part in parts for sample in part.samples]
    return SampleSet(parts[0].name, samples, parts[0].class_names, notes=notes + parts[0].notes)
