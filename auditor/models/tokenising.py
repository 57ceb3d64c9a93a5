"""The step from a text, or a pair of texts, to a model's token ids."""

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
from auditor.models.settings import (
    CONFIG,
    SENTENCE_CONFIG,
    SENTENCE_PROMPTS,
    TOKENIZER,
    VOCABULARIES,
    Settings,
    read_settings,
)

Text = str | tuple[str, str]
PADDING = -1  # fills a row of ids to the full length, whatever the model's own padding token is
_MOST_TOKENS = 512
_CHARACTERS_A_TOKEN = 100  # no more of a long text than this is worth tokenising
_PLAIN_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")  # these give no token types unless told to


@dataclass(frozen=True)
class Segments:
    """Reads the token types off a row of ids. A separator that is typed into a text counts as a real one."""

    separator: int  # it ends the first text of a pair
    second: int  # the type of what follows it
    fixed: tuple[tuple[int, int], ...]  # tokens that have a type of their own, with that type

    def type_ids(self, ids: Tensor) -> Tensor:
        separators = (ids == self.separator).long()
        types = ((separators.cumsum(1) > separators) & (ids != PADDING)).long() * self.second
        for token, own in self.fixed:
            types = types.masked_fill(ids == token, own)
        return types


@dataclass(frozen=True, eq=False)
class Tokenising:
    tokenizer: Any  # a tokenizers.Tokenizer
    length: int  # longer texts are cut here, as they are when the model is served
    segments: Segments | None = None
    prompt: str = ""  # a sentence encoder may put one before every text

    def __call__(self, text: Text) -> Tensor:
        ids = self.encode(text).ids
        return torch.tensor(ids + [PADDING] * (self.length - len(ids)), dtype=torch.int32)

    def encode(self, text: Text) -> Any:
        first, *second = self._parts(text)
        return self.tokenizer.encode(self.prompt + first, *second)

    def bare(self, text: Text) -> list[int]:
        """Without the tokens that open, separate and close texts."""
        return list(self.tokenizer.encode(*self._parts(text), add_special_tokens=False).ids)

    def splits_as(self, other: Tokenising) -> bool:
        parts = ("normalizer", "pre_tokenizer", "model", "added_tokens")
        ours, theirs = (json.loads(each.tokenizer.to_str()) for each in (self, other))
        return self.prompt == other.prompt and all(ours[part] == theirs[part] for part in parts)

    def describe(self) -> str:
        return f"texts of up to {self.length} tokens, from a vocabulary of {self.tokenizer.get_vocab_size():,}"

    def to_dict(self) -> dict[str, Any]:
        return {"length": self.length, "description": self.describe()}

    def _parts(self, text: Text) -> list[str]:
        most = self.length * _CHARACTERS_A_TOKEN
        kept = slice(-most, None) if self.tokenizer.truncation["direction"] == "left" else slice(most)
        return [part[kept] for part in ([text] if isinstance(text, str) else text)]


def load_tokenising(source: Path | Settings, fixed_length: int | None = None) -> Tokenising:
    found = Settings((source,)) if isinstance(source, Path) else source
    home = next((place for place in found.folders if any((place / name).is_file() for name in VOCABULARIES)), None)
    if home is None:
        raise InputError(f"the tokenizer is missing: put {' or '.join(VOCABULARIES[:2])} beside the model")
    config, settings = found.read(CONFIG), read_settings(home / "tokenizer_config.json")
    sentence = found.read(SENTENCE_CONFIG) if found.sentence_modules() else {}
    tokenizers = optional("tokenizers", "a text model")
    try:
        if (home / "tokenizer.json").is_file():
            tokenizer = tokenizers.Tokenizer.from_file(str(home / "tokenizer.json"))
        else:
            tokenizer = _assembled(home, config, settings)
        if sentence.get("do_lower_case"):
            steps = filter(None, (tokenizers.normalizers.Lowercase(), tokenizer.normalizer))
            tokenizer.normalizer = tokenizers.normalizers.Sequence(list(steps))
        length = fixed_length or _length(config, sentence.get("max_seq_length") or settings.get("model_max_length"))
        side = settings.get("truncation_side") or (tokenizer.truncation or {}).get("direction", "right")
        tokenizer.no_padding()
        tokenizer.no_truncation()
        segments = _segments(tokenizer) if _gives_token_types(settings) else None
        tokenizer.enable_truncation(length, direction=side)
        return Tokenising(tokenizer, length, segments, _prompt(found))
    except InputError:
        raise
    except Exception as error:  # tokenizers raises plain Exceptions
        raise InputError(f"cannot read the tokenizer in {home.name}: {first_line(error)}") from error


def _length(config: dict[str, Any], stated: float | None) -> int:
    positions = int(config.get("max_position_embeddings", config.get("n_positions", -1)))
    if positions < 0:
        positions = _MOST_TOKENS
    elif config.get("pad_token_id") == 1:
        positions -= 2  # RoBERTa and its kin keep two for themselves
    return int(min(positions, stated or positions, _MOST_TOKENS))


def _gives_token_types(settings: dict[str, Any]) -> bool:
    if "model_input_names" in settings:
        return "token_type_ids" in settings["model_input_names"]
    return settings.get("tokenizer_class") not in _PLAIN_CLASSES


def _segments(tokenizer: Any) -> Segments | None:
    pair = tokenizer.encode("a", "a")
    if 0 not in pair.sequence_ids or 1 not in pair.sequence_ids:
        return None
    start = pair.sequence_ids.index(1)
    second, last_of_first = pair.type_ids[start], start - 1
    if not second or pair.sequence_ids[last_of_first] is not None:
        return None
    fixed = {token: own for token, own in zip(pair.ids, pair.type_ids, strict=True) if own not in (0, second)}
    return Segments(pair.ids[last_of_first], second, tuple(fixed.items()))


def _prompt(found: Settings) -> str:
    settings = found.read(SENTENCE_PROMPTS) if found.sentence_modules() else {}
    name = settings.get("default_prompt_name")
    return str(settings["prompts"][name]) if name else ""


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
