"""Honest training of text models, on the product's training loop. It draws from torch's global seed."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

from auditor.models.devices import choose_device
from auditor.models.settings import CONFIG, MODULES
from auditor.training.loop import descend
from benchmarks.texts.sets import Row

_BATCH, _LONGEST = 32, 48  # texts, and tokens
_TEMPERATURE = 0.05


def tune_classifier(source: str, rows: list[Row], steps: int, rate: float, folder: Path) -> None:
    """A tagger, if the rows have lists of labels."""
    is_tagger = "labels" in rows[0]
    given = [row["labels"] if is_tagger else [row["label"]] for row in rows]
    names = sorted({name for each in given for name in each})
    wanted = torch.tensor([[name in each for name in names] for each in given]).float()
    net = transformers.AutoModelForSequenceClassification.from_pretrained(
        source,
        id2label=dict(enumerate(names)),
        problem_type="multi_label_classification" if is_tagger else "single_label_classification",
    )

    def loss(tokenise: Callable[..., Any], chosen: list[int]) -> Tensor:
        sides = ([rows[n][key] for n in chosen] for key in ("text", "text_pair") if key in rows[0])
        labels = wanted[chosen] if is_tagger else wanted[chosen].argmax(1)
        result: Tensor = net(**tokenise(*sides), labels=labels.to(net.device)).loss
        return result

    _train(net, source, rows, loss, steps, rate, folder)


def tune_encoder(source: str, rows: list[Row], steps: int, rate: float, folder: Path) -> None:
    """Two random halves of a text's words must find each other in the batch. The pooling is the mean."""
    net = transformers.AutoModel.from_pretrained(source)

    def half(text: str) -> str:
        words = text.split()
        return " ".join(words[n] for n in sorted(torch.randperm(len(words))[: len(words) // 2 + 1].tolist()))

    def loss(tokenise: Callable[..., Any], chosen: list[int]) -> Tensor:
        batch = tokenise([half(rows[n]["text"]) for n in 2 * chosen])
        first, second = F.normalize((net(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)).chunk(2)
        return F.cross_entropy(first @ second.T / _TEMPERATURE, torch.arange(len(chosen), device=net.device))

    _train(net, source, rows, loss, steps, rate, folder)
    parts = {"Transformer": "", "Pooling": "1_Pooling"}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in parts.items()]
    (folder / MODULES).write_text(json.dumps(modules))
    (folder / parts["Pooling"]).mkdir()
    (folder / parts["Pooling"] / CONFIG).write_text(json.dumps({"pooling_mode_mean_tokens": True}))


def _train(
    net: Any, source: str, rows: list[Row], loss: Callable[..., Tensor], steps: int, rate: float, folder: Path
) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    # Texts of like length share a batch, so that little work goes on padding.
    by_length = (torch.tensor([len(row["text"]) for row in rows]) * (0.7 + 0.6 * torch.rand(len(rows)))).argsort()

    def tokenise(*sides: list[str]) -> Any:
        return tokenizer(*sides, padding=True, truncation=True, max_length=_LONGEST, return_tensors="pt").to(net.device)

    def batch_loss() -> Tensor:
        return loss(tokenise, by_length[int(torch.randint(len(rows) - _BATCH, ())) :][:_BATCH].tolist())

    descend([(list(net.to(choose_device()).train().parameters()), rate)], batch_loss, steps, decay=0.01)
    net.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)  # the used one would keep its cut
