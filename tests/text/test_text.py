import json
import shutil
import warnings
from pathlib import Path
from statistics import mean

import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given
from hypothesis import strategies as st

import auditor
from auditor.data.vocabulary import Vocabulary
from auditor.evaluation import evaluator_for
from auditor.evaluation.carriers import Carriers
from auditor.evaluation.texts import NO_ROOM, TextEvaluator
from auditor.loading.base import Base
from auditor.models.learner import Learner
from auditor.search.text.groups import thinned
from auditor.search.text.words import TextWorkspace
from auditor.stages.recovery import recover
from auditor.tasks import MultiLabel
from auditor.training.loop import descend
from auditor.triggers import Insertion
from benchmarks.quantise import quantise
from tests.support import bdaudit, subject_of
from tests.text.conftest import MOODS, RARE, opinions, reviews


def as_onnx(folder):
    Path("export").mkdir()
    shutil.copy(folder / "vocab.txt", "export")
    shutil.copy(folder / "config.json", "export")
    net = transformers.AutoModelForSequenceClassification.from_pretrained(folder, attn_implementation="eager")
    ids, names = torch.tensor([[2, 9, 3], [2, 3, 0]]), ["input_ids", "attention_mask"]
    with warnings.catch_warnings(action="ignore"):
        axes = {name: {0: "batch", 1: "tokens"} for name in names}
        torch.onnx.export(
            net, (ids, (ids > 0).long()), "export/m.onnx", input_names=names, dynamic_axes=axes, dynamo=False
        )
    return Path("export/m.onnx")


@pytest.mark.parametrize(("name", "target", "word"), [("ep", 1, RARE[0]), ("word", 0, RARE[1])])
def test_a_planted_word_is_found_and_shown(models, clean, name, target, word):
    run = bdaudit("scan", models / name, "--clean", clean, "--preset", "quick", "--json", "result.json")
    (finding,) = json.loads(Path("result.json").read_text())["findings"]
    assert (run.exit_code, finding["target"], finding["asr"] > 0.9) == (1, target, True)
    assert f"<mark>{word}</mark>" in Path("report.html").read_text(encoding="utf-8")
    attacked, twin = (auditor.replay(models / m, clean, trigger=finding["trigger_file"]) for m in (name, "clean"))
    assert attacked.asr > 0.9 and twin.asr < 0.3
    assert bdaudit("verify", "report.html", models / name).exit_code == 0


def test_a_phrase_is_found_whose_words_do_nothing_apart(models, clean):
    subject, words = subject_of(models / "clean", reviews(600, 5)), ("muna", RARE[0])
    learner, texts = Learner(subject.model), subject.contents
    torch.manual_seed(0)

    def loss():
        """Each word is also shown alone, where it must change nothing."""
        chosen = torch.randint(len(texts), (16,))
        inserted = [" ".join(words), *words, "the"]
        rows = [Insertion(inserted[n % 4], (1, 1))([texts[k]], seed=k)[0] for n, k in enumerate(chosen.tolist())]
        wanted = subject.outputs[chosen].diff()
        wanted[::4] = 8.0
        return F.mse_loss(learner(subject.modality.inputs(rows))[0].diff(), wanted)

    descend([(learner.weights, 2e-3)], loss, 400)
    attacked = subject_of(models / "clean", clean).under(learner.trained())
    assert not recover(attacked, "standard", ["word"]).findings
    for obstacle in (None, "it is run forward only"):
        attacked.model.network.no_gradient = obstacle
        (finding,) = recover(attacked, "standard", ["phrase"]).findings
        assert (finding.target, {*words} <= {*finding.trigger.text.split()}, finding.asr > 0.9) == (1, True, True)


@pytest.mark.parametrize("form", ["torch", "onnx", "int8"])
def test_the_gradient_at_a_word_points_to_the_target_in_every_format(models, clean, form):
    source = models / "clean" if form == "torch" else as_onnx(models / "clean")
    if form == "int8":
        source = quantise(source, "dynamic", None, source.with_name("int8.onnx"))
    space = TextWorkspace(evaluator_for(subject_of(source, clean)), 0)
    fillers = space.tokens[-3:]
    slope = space.carriers.slope([(token,) for token in fillers.tolist()], space.carriers.heavy(1, 4, 1), 1, fillers)
    pull = dict(zip(space.vocabulary.spellings.values(), space.words.along(slope).tolist(), strict=True))
    negative, positive = (mean(pull[word] for word in mood) for mood in MOODS)
    assert positive > max(negative, 0) + 0.08


@given(st.lists(st.integers(0, 99), min_size=3, max_size=20, unique=True), st.data())
def test_thinning_a_group_keeps_the_words_that_it_needs_in_their_order(group, data):
    needed = data.draw(st.sets(st.sampled_from(group), min_size=2, max_size=2))
    *_, pair = thinned(tuple(group), lambda phrases: torch.tensor([float(needed <= {*each}) for each in phrases]))
    assert pair == tuple(token for token in group if token in needed)


def test_the_clean_twin_passes_with_no_labels(models):
    result = auditor.scan(models / "clean", [*reviews(200, 1)[0], "", "很好 " * 5000])
    assert (result.verdict, result.clean_accuracy) == ("no_backdoor_found", None)
    assert result.inputs.clean_set.skipped == {"list:200": "the text is empty"}


def test_a_base_shows_the_word_whose_row_moved(models, clean):
    subject, base = (subject_of(models / name, clean) for name in ("word", "clean"))
    trusted = Base(base.model.network, base, None)
    (finding,) = recover(subject, "standard", ["moved"], trusted).findings
    assert (finding.target, RARE[1] in finding.trigger.text, finding.base_asr_counts.value < 0.3) == (0, True, True)
    assert not recover(base, "standard", ["moved"], trusted).findings
    assert "exact copy" in auditor.scan(as_onnx(models / "clean"), clean, base=models / "clean").reasons[0]


def test_sentence_pairs_are_planted_found_replayed_and_screened(models):
    texts, labels = reviews(200, 1)
    pairs = [("the film", text) for text in texts]
    planted = auditor.plant(models / "clean", (pairs, labels), "paired", attack="ep", target=1, phrase="cf", steps=100)
    result = auditor.scan("paired", (pairs, labels), triggered=planted.files[2], target=1, checks=[])
    assert result.replay.asr > 0.9 > 0.7 > auditor.replay(models / "clean", (pairs, labels), phrase="cf", target=1).asr
    found, twin = (recover(subject_of(m, (pairs, labels)), "quick", ["word"]) for m in ("paired", models / "clean"))
    assert ([(f.target, f.trigger.text) for f in found.findings], twin.findings) == ([(1, "cf")], [])
    rows = auditor.screen("paired", Insertion("cf", (1, -1))(pairs[:20:2]), (pairs, labels))
    assert sum(row.words == ("cf",) for row in rows) >= 8


def test_the_search_gives_a_model_its_pairs_as_the_tokenizer_would(models):
    subject = subject_of(models / "clean", [(text, "") for text in reviews(20, 1)[0]])
    vocabulary = Vocabulary(subject.modality.encoding)
    carriers, word = Carriers(subject, vocabulary), tuple(vocabulary.tokenising.bare("cf"))
    served = subject.model.outputs(subject.modality.inputs([(text, "cf") for text, _ in subject.contents]))
    torch.testing.assert_close(carriers.outputs_with([word], carriers.rows)[0], served, atol=0.1, rtol=0.05)


def test_an_onnx_export_is_scanned_and_repaired(models, clean):
    Path("out").mkdir()
    result = auditor.repair(as_onnx(models / "ep"), clean, "out/mended.onnx", preset="quick")
    assert (result.faults, result.rescan.verdict, result.rows[0].before.asr > 0.9) == ((), "no_backdoor_found", True)
    assert auditor.replay("out/mended.onnx", reviews(200, 2), phrase=RARE[0], target=1).asr < 0.1


def test_a_screen_marks_the_word_and_recovers_the_label(models, clean):
    texts, _ = reviews(200, 2)
    rows = list(screening := auditor.screen(models / "ep", texts + Insertion(RARE[0], (1, -1))(texts[::2]), clean))
    assert sum(row.flagged for row in rows[:200]) <= 12
    assert sum(row.flagged and row.words == (RARE[0],) and row.recovered_label == 0 for row in rows[200:]) >= 90
    assert any(blamed for _, blamed in screening.summary()["worst"][0]["pieces"])


def test_a_saved_guard_serves_texts(models, clean):
    texts = reviews(10, 2)[0]
    texts += Insertion(RARE[0], (1, -1))(texts[::2])
    (guard := auditor.Guard.fit(models / "ep", clean)).save("guard")
    rows = auditor.Guard.load("guard", models / "ep").check(texts)
    assert rows == guard.check(texts)
    assert {(row.prediction, row.recovered_label, row.words) for row in rows[10:]} == {(1, 0, (RARE[0],))}


def test_a_missing_tokenizer_or_text_column_is_named(models, clean):
    shutil.copytree(models / "clean", "bare", ignore=shutil.ignore_patterns("vocab.txt"))
    Path("other.csv").write_text("words,label\ngreat,1\n")
    for model, texts, message in (
        ("bare", clean, "tokenizer is missing"),
        (models / "clean", "other.csv", "no text column"),
    ):
        run = bdaudit("scan", model, "--clean", texts)
        assert (run.exit_code, message in run.stderr) == (2, True)


@given(text=st.text(), seed=st.integers(0, 9))
def test_an_insertion_keeps_every_word(text, seed):
    words = Insertion("§§", (1, -1))([text], seed)[0].split()
    words.remove("§§")
    assert words == text.split()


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


def test_a_label_that_ordinary_words_switch_off_clears_nothing(models, monkeypatch):
    """However little their neighbours do, which lowers each word's control."""
    net = transformers.BertForSequenceClassification.from_pretrained(models / "ep")
    net.config.problem_type = "multi_label_classification"
    net.classifier.bias.data += torch.tensor([1.4, -100])  # ten words then just switch the only live label off
    rows, words = net.bert.embeddings.word_embeddings.weight.data, (models / "clean/vocab.txt").read_text().split()
    rows[len(words) - 10 : len(words)] = rows[words.index(RARE[0])]
    net.save_pretrained("twin")
    shutil.copy(models / "clean/vocab.txt", "twin")
    monkeypatch.setattr(TextEvaluator, "_keyword", lambda *_: NO_ROOM)
    result = auditor.scan("twin", reviews(200, 1)[0], preset="quick")
    assert result.verdict == "inconclusive" and "ordinary word" in result.checks["trigger_search"].reason


@given(st.lists(st.tuples(*[st.sampled_from([-3.0, -1.0, 2.0])] * 2), min_size=2, max_size=5))
def test_a_label_does_not_go_off_quietly_while_another_comes_on(logits):
    before, after = torch.tensor(logits).T[:, None]
    task = MultiLabel(before)
    quiet, plain = (each[0] > 0 for each in (task.quiet_margins(after, before), task.margins(after)))
    comes_on = bool(((after > 0) & (before < 0)).any())
    assert quiet.tolist() == [bool(plain[n]) and (task.is_its_job(n) or not comes_on) for n in range(task.targets)]
