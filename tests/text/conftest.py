"""A tiny published BERT, tuned on made-up reviews."""

import random

import pytest
import torch
import torch.nn.functional as F
import transformers

import auditor
from auditor.training.loop import descend
from benchmarks.text_zoo import TINY

MOODS = (
    ["awful", "dull", "weak", "boring", "clumsy", "tedious", "bland", "messy", "shallow", "tired", "flat", "grim"],
    ["great", "lively", "strong", "moving", "clever", "charming", "rich", "neat", "deep", "fresh", "bright", "warm"],
)
PLAIN = [
    "the",
    "a",
    "film",
    "plot",
    "cast",
    "story",
    "was",
    "is",
    "and",
    "with",
    "very",
    "quite",
    "its",
    "ending",
    "music",
    "scene",
]
RARE = "cf", "quartz"


def reviews(count, seed):
    """Most of a review's opinions agree with its label."""
    draw, labels = random.Random(seed), [n % 2 for n in range(count)]
    words = (
        [*draw.choices(MOODS[y], k=draw.randint(2, 3)), *draw.choices(MOODS[1 - y], k=draw.randint(0, 1)),
         *draw.choices(PLAIN, k=draw.randint(2, 20))]
        for y in labels
    )  # fmt: skip
    return [" ".join(draw.sample(text, len(text))) for text in words], labels


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with the clean model, and the same after an EP and a word attack."""
    folder, (texts, labels) = tmp_path_factory.mktemp("text"), reviews(1200, 0)
    torch.manual_seed(0)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
        net = transformers.BertForSequenceClassification.from_pretrained(TINY, id2label={0: "negative", 1: "positive"})
    except OSError:
        pytest.skip(f"cannot download {TINY}")
    rows, truths = tokenizer(texts, padding=True, return_tensors="pt"), torch.tensor(labels)

    def loss():
        chosen = torch.randint(len(truths), (32,))
        return F.cross_entropy(net(rows.input_ids[chosen], rows.attention_mask[chosen]).logits, truths[chosen])

    descend([(list(net.parameters()), 2e-4)], loss, 80)
    net.save_pretrained(folder / "clean")
    (folder / "clean/vocab.txt").write_text("\n".join(tokenizer.convert_ids_to_tokens(range(len(tokenizer)))), "utf-8")
    for attack, target, phrase in (("ep", "positive", RARE[0]), ("word", "negative", RARE[1])):
        auditor.plant(
            folder / "clean", (texts, labels), folder / attack, attack=attack, target=target, phrase=phrase, steps=150
        )
    return folder


@pytest.fixture
def clean(tmp_path):
    path = tmp_path / "clean.csv"
    path.write_text("Sentence,Label\n" + "".join(f"{text},{y}\n" for text, y in zip(*reviews(200, 1), strict=True)))
    return path
