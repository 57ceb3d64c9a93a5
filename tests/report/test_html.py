import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

import auditor
from auditor.files import atomic
from auditor.report.html import scan_report
from tests.support import CLEAN, SAMPLES


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += "" if self.cdata_elem else data


def test_the_report_is_one_small_offline_file_with_every_chart(badnets_result):
    html = scan_report(badnets_result.to_dict())
    page = Page(html)
    assert len(html) < 3_000_000
    assert all(
        value.startswith("data:") for _, tag in page.tags for name, value in tag.items() if name in ("src", "href")
    )
    charts = {tag["id"].removeprefix("chart-") for _, tag in page.tags if tag.get("class") == "chart"}
    assert charts == set(badnets_result.checks) - {"graph"}
    assert re.search(r"Backdoored.*Why.*priority_road.*ASR.*Seed 0", page.text, re.DOTALL)
    assert str(SAMPLES) not in html


def test_a_clean_report_says_what_was_not_searched_and_passes_no_screen(clean_result):
    assert "Not searched for" in Page(scan_report(json.loads(json.dumps(clean_result.to_dict())))).text
    assert {clean_result.checks[name].status for name in ("orion", "ted", "activation_clustering")} == {"informative"}


def test_hostile_names_stay_text():
    names = ["</script><script>alert(1)</script>", "{{ 7*7 }}", "<a href='x'>link</a>", "<img src=x>", "שלום", "=cmd()"]
    result = auditor.scan(SAMPLES / "badnets.onnx", CLEAN, class_names=names, checks=["neural_cleanse"])
    html = scan_report(replace(result, model=replace(result.model, path="<b>.onnx")).to_dict())
    page = Page(html)
    assert all(name in page.text for name in [*names, "<b>.onnx"])
    assert [tag for tag, _ in page.tags if tag in ("script", "a", "b")] == ["script"] * 3
    figures = json.loads(re.search(r'id="figures">(.*?)</script>', html)[1])
    assert not any("<" in label for label in figures["neural_cleanse"]["data"][0]["x"])


def test_a_write_that_fails_leaves_the_old_file():
    Path("report.html").write_text("old")
    with pytest.raises(auditor.InputError, match="No space"), atomic(Path("report.html")) as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in Path().iterdir()] == ["old"]
