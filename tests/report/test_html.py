import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

import auditor
from auditor.core.outputs import MARKDOWN, atomic
from auditor.report.html import scan_report
from tests.support import SAMPLES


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
    html = scan_report(badnets_result)
    page = Page(html)
    assert len(html) < 3_000_000
    assert all(
        value.startswith("data:") for _, tag in page.tags for name, value in tag.items() if name in ("src", "href")
    )
    charts = {tag["id"].removeprefix("chart-") for _, tag in page.tags if tag.get("class") == "chart"}
    assert charts == {*badnets_result.checks, "strengths"} - {"graph"}
    assert re.search(r"Backdoored.*Why.*priority_road.*ASR.*Seed 0", page.text, re.DOTALL)
    assert str(SAMPLES) not in html


def test_a_clean_report_says_what_was_not_searched_and_passes_no_screen(clean_result):
    assert "Not searched for" in Page(scan_report(clean_result)).text
    assert {clean_result.checks[name].status for name in ("orion", "ted", "activation_clustering")} == {"informative"}


def test_large_pictures_cannot_make_it_large(badnets_result):
    result, picture = badnets_result, "data:image/jpeg;base64," + "A" * 45_000
    example = replace(result.findings[0].examples[0], clean=picture, triggered=picture, change=picture)
    result = replace(result, findings=(replace(result.findings[0], examples=(example,) * 4, picture=picture),) * 6)
    assert len(scan_report(result)) < 3_000_000


def test_a_write_that_fails_leaves_the_old_file():
    Path("summary.md").write_text("## Backdoor audit")
    with pytest.raises(auditor.InputError, match="No space"), atomic(Path("summary.md"), MARKDOWN) as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in Path().iterdir()] == ["## Backdoor audit"]
