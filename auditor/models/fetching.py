"""Downloads a Hugging Face repository: every model in it that could be served, and their settings."""

from pathlib import Path

from auditor.core.errors import InputError, first_line
from auditor.core.extras import optional
from auditor.models.layout import CONVERSIONS, MODEL_SUFFIXES, TRAINING_STATE, parts_of
from auditor.models.settings import (
    ADAPTER_CONFIG,
    CARD,
    CONFIG,
    JOINT_PROCESSOR,
    MODULES,
    PROCESSOR,
    SENTENCE_CONFIG,
    SENTENCE_PROMPTS,
    TOKENIZER,
)

_PURPOSE = "an hf:// model"
_LONGEST_WAIT = 86_400  # seconds
_SETTINGS = (CONFIG, PROCESSOR, JOINT_PROCESSOR, ADAPTER_CONFIG, MODULES, SENTENCE_CONFIG, SENTENCE_PROMPTS, *TOKENIZER)
_WANTED = [CARD, "*.index*.json", *(f"*{name}" for name in (*_SETTINGS, *MODEL_SUFFIXES))]
_UNWANTED = [f"{folder}{name}" for name in (*TRAINING_STATE, *CONVERSIONS) for folder in ("", "*/")]


def fetch(address: str) -> Path:
    """The snapshot folder of `owner/name[@revision]`, which is named for its commit."""
    settings = optional("huggingface_hub.constants", _PURPOSE)
    # Behind a slow mirror this is often set to decades, which overflows the timer of the hub's HTTP client.
    vars(settings)["HF_HUB_ETAG_TIMEOUT"] = min(settings.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    is_offline = settings.HF_HUB_OFFLINE
    repository, _, revision = address.partition("@")
    try:
        return _snapshot(repository, revision or None, is_offline)
    except InputError:
        raise
    except Exception as error:  # the hub's errors and those of its HTTP client share no narrower base
        remedy = "" if is_offline else ". To audit a copy that is cached, set HF_HUB_OFFLINE=1"
        raise InputError(f"cannot download hf://{address}: {first_line(error).rstrip('.')}{remedy}") from error


def _snapshot(repository: str, revision: str | None, is_offline: bool) -> Path:
    hub, utilities = (optional(name, _PURPOSE) for name in ("huggingface_hub", "huggingface_hub.utils"))
    # Where the hub cannot be reached, snapshot_download gives whatever part is cached. Listing the files fails instead.
    listed = set() if is_offline else set(hub.list_repo_files(repository, revision=revision))
    utilities.disable_progress_bars()
    patterns = {"allow_patterns": _WANTED, "ignore_patterns": _UNWANTED}
    folder = Path(hub.snapshot_download(repository, revision=revision, **patterns))
    wanted = set(utilities.filter_repo_objects(listed, **patterns))
    parts = {part.relative_to(folder).as_posix() for name in wanted for part in _external_data(folder / name)}
    for name in sorted(wanted | (parts & listed)):
        if not (folder / name).is_file():
            hub.hf_hub_download(repository, name, revision=folder.name)
    return folder


def _external_data(file: Path) -> list[Path]:
    return parts_of(file) if file.suffix == ".onnx" else []
