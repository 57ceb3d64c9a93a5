"""The step from a text to a model's token ids."""

import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from auditor.core.errors import InputError, first_line
from auditor.core.extras import optional
from auditor.models.places import CONFIG, TOKENIZER, VOCABULARIES, read_settings

PADDING = -1  # fills a row of ids to the full length, whatever the model's own padding token is
_MOST_TOKENS = 512
_CHARACTERS_A_TOKEN = 100  # no more of a long text than this is worth tokenising


@dataclass(frozen=True, eq=False)
class Tokenising:
    tokenizer: Any  # a tokenizers.Tokenizer
    length: int  # longer texts are cut here, as they are when the model is served

    def __call__(self, text: str) -> Tensor:
        ids = self.encode(text).ids
        return torch.tensor(ids + [PADDING] * (self.length - len(ids)), dtype=torch.int32)

    def encode(self, text: str) -> Any:
        return self.tokenizer.encode(text[: self.length * _CHARACTERS_A_TOKEN])

    def bare(self, text: str) -> list[int]:
        """Without the tokens that open and close every text."""
        return list(self.tokenizer.encode(text[: self.length * _CHARACTERS_A_TOKEN], add_special_tokens=False).ids)

    def describe(self) -> str:
        return f"texts of up to {self.length} tokens, from a vocabulary of {self.tokenizer.get_vocab_size():,}"

    def to_dict(self) -> dict[str, Any]:
        return {"length": self.length, "description": self.describe()}


def load_tokenising(folder: Path, fixed_length: int | None = None) -> Tokenising:
    if not any((folder / name).is_file() for name in VOCABULARIES):
        raise InputError(f"the tokenizer is missing: put {' or '.join(VOCABULARIES[:2])} beside the model")
    config, settings = (read_settings(folder / name) for name in (CONFIG, "tokenizer_config.json"))
    tokenizers = optional("tokenizers", "a text model")
    try:
        if (folder / "tokenizer.json").is_file():
            tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        else:
            tokenizer = _assembled(folder, config, settings)
        # RoBERTa and its kin keep two positions for themselves.
        positions = int(config.get("max_position_embeddings", _MOST_TOKENS))
        positions -= 2 * (config.get("pad_token_id") == 1)
        length = fixed_length or min(positions, int(settings.get("model_max_length", positions)), _MOST_TOKENS)
        tokenizer.no_padding()
        tokenizer.enable_truncation(length)
    except InputError:
        raise
    except Exception as error:  # tokenizers raises plain Exceptions
        raise InputError(f"cannot read the tokenizer in {folder.name}: {first_line(error)}") from error
    return Tokenising(tokenizer, length)


def _assembled(folder: Path, config: dict[str, Any], settings: dict[str, Any]) -> Any:
    """transformers reads a copy, without the settings that would name other files or code."""
    library = optional("transformers", "a tokenizer with no tokenizer.json")
    safe = {key: value for key, value in settings.items() if isinstance(value, bool | int) or key.endswith("_token")}
    with tempfile.TemporaryDirectory() as scratch:
        for name in TOKENIZER:
            if (folder / name).is_file() and name not in ("tokenizer_config.json", "special_tokens_map.json"):
                shutil.copyfile(folder / name, Path(scratch, name))
        Path(scratch, "tokenizer_config.json").write_text(json.dumps(safe))
        Path(scratch, CONFIG).write_text(json.dumps({"model_type": str(config.get("model_type", "bert"))}))
        return library.AutoTokenizer.from_pretrained(
            scratch, local_files_only=True, trust_remote_code=False
        ).backend_tokenizer
