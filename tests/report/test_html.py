import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

import auditor
from auditor.checks.combining import reconciled
from auditor.core.outputs import MARKDOWN, atomic
from auditor.core.results import CheckResult, Example
from auditor.report.html import scan_report
from auditor.report.views.examples import ShownExample
from auditor.screens.plotted import plotted
from tests.report import kinds
from tests.support import HOSTILE, SAMPLES


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += "" if self.cdata_elem else data


def test_the_report_is_one_small_offline_file(badnets_result):
    html = scan_report(badnets_result)
    page = Page(html)
    assert len(html) < 3_000_000
    assert all(
        value.startswith("data:") for _, tag in page.tags for name, value in tag.items() if name in ("src", "href")
    )
    assert re.search(r"Backdoored.*Why.*priority_road.*ASR.*Seed 0", page.text, re.DOTALL)
    assert str(SAMPLES) not in html


def test_error_rates_are_quoted_only_for_a_scan_like_those_that_they_were_measured_on(clean_result):
    result = kinds.covered(clean_result)
    unlike = [
        replace(result, in_scope=False),
        kinds.with_checks(result, graph=CheckResult("failed", "It broke.")),
        kinds.with_checks(result, trigger_search=CheckResult("skipped", "Left out by --checks.")),
    ]
    texts = [Page(scan_report(each)).text for each in (result, *unlike)]
    for quoted in ("57 of 60", "18 of 20", "It is the probability"):
        assert [quoted in text for text in texts] == [True, False, False, False]


def test_a_notebook_gets_one_line_and_a_view_with_no_script(hostile):
    view = Page(hostile._repr_html_())
    assert repr(hostile).isprintable() and len(repr(hostile)) < 200 and "backdoored" in repr(hostile)
    assert {tag for tag, _ in view.tags}.isdisjoint({"script", "html", "a", "b"}) and HOSTILE[0] in view.text
    assert hostile.findings[0].examples[0].triggered in [attributes.get("src") for _, attributes in view.tags]


@pytest.mark.parametrize(
    ("clean", "before", "after"),
    [("cfo said so", "cfo said ", " so"), ("cfo said so", "", " cfo said so"), ("cf a cfo", "cf a cfo ", "")],
)
def test_the_inserted_word_is_marked_and_not_one_that_holds_it(clean, before, after):
    assert ShownExample(Example(clean, f"{before}cf{after}", "cf", 0, 1), "", "").around_change == (before, "cf", after)


def test_a_few_flagged_inputs_among_thousands_are_all_drawn():
    drawn = plotted(torch.arange(20_000) % 1000 == 7)
    assert set(range(7, 20_000, 1000)) <= set(drawn) and len(drawn) <= 420


def test_a_verdict_does_not_rest_on_a_finding_that_a_second_recipe_drops(badnets_result):
    weak = replace(badnets_result.findings[0], id="trigger-to-1", target=1, proven=False)
    first, second = (replace(badnets_result, findings=each) for each in ((*badnets_result.findings, weak), (weak,)))
    result = reconciled(first, second)
    assert (result.verdict, result.findings, result.replay) == ("suspicious", (weak,), None)


def test_large_pictures_cannot_make_it_large(badnets_result):
    result, picture = badnets_result, "data:image/jpeg;base64," + "A" * 45_000
    example = replace(result.findings[0].examples[0], clean=picture, triggered=picture, change=picture)
    result = replace(
        result,
        findings=(replace(result.findings[0], examples=(example,) * 4, picture=picture, neighbours=(picture,) * 8),)
        * 6,
    )
    assert len(scan_report(result)) < 3_000_000


def test_a_write_that_fails_leaves_the_old_file():
    Path("summary.md").write_text("## Backdoor audit")
    with pytest.raises(auditor.InputError, match="No space"), atomic(Path("summary.md"), MARKDOWN) as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in Path().iterdir()] == ["## Backdoor audit"]
