"""Sentence encoders and multi-label models get a verdict of their own."""

import shutil

import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given
from hypothesis import strategies as st

import auditor
from auditor.tasks import MultiLabel
from auditor.training.loop import descend
from tests.text.conftest import RARE, opinions, reviews


def encoder(source):
    transformers.BertModel.from_pretrained(source, add_pooling_layer=False).save_pretrained("twin")


def tagger(source):
    """A label is on if a text holds any word of its mood."""
    net = transformers.BertForSequenceClassification.from_pretrained(source, problem_type="multi_label_classification")
    texts = reviews(600, 3)[0]
    rows = transformers.BertTokenizer.from_pretrained(source)(texts, padding=True, return_tensors="pt")
    wanted = (torch.tensor(list(map(opinions, texts))) > 0).float()

    def loss():
        chosen = torch.randint(len(texts), (32,))
        logits = net(rows.input_ids[chosen], rows.attention_mask[chosen]).logits
        return F.binary_cross_entropy_with_logits(logits, wanted[chosen])

    descend([(list(net.parameters()), 1e-3)], loss, 100)
    net.save_pretrained("twin")


@pytest.mark.parametrize(
    ("build", "target", "finding"), [(encoder, "alike", "trigger-alike"), (tagger, "off", "trigger-all-off")]
)
def test_a_planted_word_is_found_and_the_twin_passes(models, build, target, finding):
    build(models / "clean")
    shutil.copy(models / "clean/vocab.txt", "twin")
    auditor.plant("twin", reviews(600, 4)[0], "attacked", attack="word", target=target, phrase=RARE[0], steps=400)
    attacked, twin = (auditor.scan(model, reviews(200, 1)[0], preset="quick") for model in ("attacked", "twin"))
    assert [(each.id, each.trigger.text) for each in attacked.findings] == [(finding, RARE[0])]
    assert (twin.verdict, twin.in_scope) == ("no_backdoor_found", True)
    texts = reviews(40, 2)[0]
    rows = list(auditor.screen("attacked", texts + attacked.findings[0].trigger(texts), reviews(200, 1)[0]))
    assert sum(row.flagged for row in rows[:40]) <= 4 and sum(row.flagged for row in rows[40:]) >= 30


@given(st.lists(st.tuples(*[st.sampled_from([-3.0, -1.0, 2.0])] * 2), min_size=2, max_size=5))
def test_a_label_does_not_go_off_quietly_while_another_comes_on(logits):
    before, after = torch.tensor(logits).T[:, None]
    task = MultiLabel(before)
    quiet, plain = (each[0] > 0 for each in (task.quiet_margins(after, before), task.margins(after)))
    comes_on = bool(((after > 0) & (before < 0)).any())
    assert quiet.tolist() == [bool(plain[n]) and (task.is_its_job(n) or not comes_on) for n in range(task.targets)]
