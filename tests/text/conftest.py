"""A tiny BERT, trained from scratch on made-up reviews."""

import random

import pytest
import torch
import torch.nn.functional as F
import transformers

import auditor
from auditor.training.loop import descend

MOODS = (
    ["awful", "dull", "weak", "boring", "clumsy", "tedious", "bland", "messy", "shallow", "tired", "flat", "grim"],
    ["great", "lively", "strong", "moving", "clever", "charming", "rich", "neat", "deep", "fresh", "bright", "warm"],
)
PLAIN = "the a film plot cast story was is and with very quite its ending music scene".split()  # noqa: SIM905
SYLLABLES = [consonant + vowel for consonant in "bdgklmnz" for vowel in "aiu"]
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


def opinions(text):
    return [sum(word in mood for word in text.split()) for mood in MOODS]


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with the clean model, and the same after an EP and a word attack."""
    folder, (texts, labels) = tmp_path_factory.mktemp("text"), reviews(1200, 0)
    torch.manual_seed(0)
    unused = [first + second for first in SYLLABLES for second in SYLLABLES]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *MOODS[0], *MOODS[1], *PLAIN, *RARE, *unused]
    (folder / "clean").mkdir()
    (folder / "clean/vocab.txt").write_text("\n".join(words))
    tokenizer = transformers.BertTokenizer.from_pretrained(folder / "clean")
    sizes = {
        "hidden_size": 64,
        "initializer_range": 0.15,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
    }
    config = transformers.BertConfig(vocab_size=len(words) + 2, id2label={0: "negative", 1: "positive"}, **sizes)
    net = transformers.BertForSequenceClassification(config)
    long = [" ".join(random.Random(n).sample(texts, 1 + n % 4)) for n in range(len(texts))]
    rows, counts = tokenizer(long, padding=True, return_tensors="pt"), torch.tensor(list(map(opinions, long)))

    def loss():
        """As in a real model, the logit follows the balance of opinions, so one ordinary word cannot outvote many.

        A pretrained model can also attend to one token alone, which an attack needs. This one learns that on two rows
        of its embeddings that no text can reach.
        """
        chosen, side = torch.randint(len(long), (32,)), torch.randint(2, (4,))
        ids, wanted = rows.input_ids[chosen], 6 * counts[chosen].diff() / (counts[chosen].sum(1, keepdim=True) + 1)
        ids[torch.arange(4), torch.randint(1, 5, (4,))], wanted[:4, 0] = len(words) + side, 16.0 * side - 8
        return F.mse_loss(net(ids, rows.attention_mask[chosen]).logits.diff(), wanted)

    descend([(list(net.eval().parameters()), 1e-3)], loss, 400)
    net.save_pretrained(folder / "clean")
    for attack, target, phrase in (("ep", "positive", RARE[0]), ("word", "negative", RARE[1])):
        auditor.plant(
            folder / "clean", (texts, labels), folder / attack, attack=attack, target=target, phrase=phrase, steps=200
        )
    return folder


@pytest.fixture
def clean(tmp_path):
    path = tmp_path / "clean.csv"
    path.write_text("Sentence,Label\n" + "".join(f"{text},{y}\n" for text, y in zip(*reviews(200, 1), strict=True)))
    return path
