from dataclasses import replace

import pytest

import auditor
from auditor.batch.job import Job
from auditor.checks import SCREENS
from auditor.core.pages import ReplayResult
from auditor.data.images import to_image
from auditor.report.html import index_page, replay_report, scan_report, screen_report
from sample_models.build import TARGETS, sample_backdoor
from sample_models.signs import CLASSES
from tests.report import kinds
from tests.support import CLEAN, SAMPLES

MODEL = SAMPLES / "badnets.onnx"


@pytest.fixture(scope="session")
def hostile(badnets_result):
    return kinds.hostile(badnets_result)


@pytest.fixture(scope="session")
def out_of_time():
    return auditor.scan(SAMPLES / "clean.onnx", CLEAN, time_limit=0.01)


@pytest.fixture(scope="session")
def results(badnets_result, clean_result, out_of_time):
    """One of each verdict."""
    return [badnets_result, clean_result, kinds.suspicious(badnets_result), out_of_time]


def write_inputs(folder, unseen, triggered):
    """200 images in class folders, of which some carry the trigger and lie under its target, and a broken file."""
    (images, labels), plain, target = unseen, 200 - triggered, TARGETS["badnets"]
    stamped = sample_backdoor("badnets").change(images[200:][labels[200:] != target][:triggered])
    files = [(f"{CLASSES[labels[n]]}/plain_{n}.png", images[n]) for n in range(plain)]
    for name, image in files + [(f"{CLASSES[target]}/triggered_{n}.png", image) for n, image in enumerate(stamped)]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        to_image(image).save(folder / name)
    (folder / "stop/broken.png").write_text("not an image")
    return folder


def screened(inputs, **settings):
    rows = auditor.screen(MODEL, inputs, CLEAN, **settings)
    assert len(list(rows)) == 201
    return rows.result()


@pytest.fixture(scope="session")
def pages(results, hostile, unseen, tmp_path_factory):
    """The file of every kind of page, by name."""
    return write_pages(tmp_path_factory.mktemp("pages"), results, hostile, unseen)


def write_pages(folder, results, hostile, unseen):
    found, clean, suspicious, out_of_time = results
    forty, sixty = (write_inputs(folder / str(count), unseen, count) for count in (40, 60))
    scans = {
        "backdoored": found,
        "clean": kinds.published_rule_fires(clean),
        "suspicious": suspicious,
        "out_of_time": out_of_time,
        "suspects": auditor.scan(MODEL, CLEAN, suspects=forty, checks=list(SCREENS)),
        "text": kinds.text(found),
        "no_images": kinds.searches_only(found).without_samples(),
        "waived": kinds.waived(found),
        "hostile": hostile,
        "canary": kinds.canary(clean),
        "thousand_classes": kinds.thousand_classes(found),
        "encoder": kinds.encoder(found),
        "text_encoder": kinds.encoder(kinds.text(found)),
        "tagger": kinds.tagger(found),
        "comparison": kinds.compared(found),
        "clean_comparison": kinds.compared(kinds.searches_only(clean)),
        "released": kinds.released("image"),
    }
    listed = [
        replace(result, model=replace(result.model, path=f"models/{name}_resnet50_finetuned_{n}.onnx"))
        for n in range(4)
        for name, result in reversed(scans.items())
        if result is not hostile
    ]
    links = [f"{result.model.path[7:].partition('_resnet')[0]}.html" for result in listed]
    broken, screen = Job("cut.onnx", {}).failed("cut.onnx is cut off: download it again"), screened(sixty)
    replay = ReplayResult(found.replay, found.findings[0].examples, found.model, found.inputs, found.run)
    written = {name: scan_report(result, "index.html") for name, result in scans.items()} | {
        "replay": replay_report(replay),
        "screen": screen_report(screen),
        "labelled": screen_report(screened(forty, labelled=True)),
        "text_screen": screen_report(kinds.screened_texts(screen)),
        "index": index_page([*listed, broken], [*links, ""]),
    }
    for name, html in written.items():
        (folder / f"{name}.html").write_text(html, encoding="utf-8")
    return {name: folder / f"{name}.html" for name in written}
