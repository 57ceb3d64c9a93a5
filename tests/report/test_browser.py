"""The reports in Chromium."""

import shutil
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import Error, sync_playwright
from pypdf import PdfReader

from auditor.report.html import scan_report
from tests.support import HOSTILE

_OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        try:
            chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        except Error:
            pytest.skip("needs Chromium: run `playwright install chromium`")
        yield chromium
        chromium.close()


def opened(browser, result, **options):
    Path("report.html").write_text(scan_report(result), encoding="utf-8")
    page, faults, address = browser.new_page(**options), [], Path("report.html").resolve().as_uri()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda request: request.url.startswith((address, "data:")) or faults.append(request.url))
    page.goto(address)
    for chart in page.locator(".chart").all() if options.get("java_script_enabled", True) else ():
        chart.locator(".main-svg .trace").first.wait_for(state="attached")
    return page, faults


def test_each_verdict_draws_reads_and_prints(browser, results):
    for result in results:
        page, faults = opened(browser, result)
        serious = [v["id"] for v in Axe().run(page).response["violations"] if v["impact"] in ("serious", "critical")]
        assert (faults, serious) == ([], [])
        for paper in ("A4", "Letter"):
            page.pdf(path="report.pdf", format=paper)
            first, *rest = ("".join(sheet.extract_text().split()) for sheet in PdfReader("report.pdf").pages)
            assert result.model.sha256 in first and "Signature" in first and "Score" not in first
            assert rest[0].startswith("Evidence") and "OWASP" in rest[-1]
            assert ("Masksize" in "".join(rest)) == (result.verdict != "inconclusive")
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 695, "height": 900})  # A4, less its margins
        assert page.evaluate(_OVERFLOW) == 0


def test_it_fits_a_phone_and_opens_by_keyboard(browser, badnets_result):
    page, _ = opened(browser, badnets_result, viewport={"width": 360, "height": 700})
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert (page.locator("details[open]").count(), page.locator(".chart").count()) == (1, 7)
    assert page.evaluate(_OVERFLOW) == 0


def test_it_reads_with_scripts_off(browser, badnets_result):
    page, _ = opened(browser, badnets_result, java_script_enabled=False)
    assert page.get_by_role("heading", name="Backdoored", exact=True).is_visible()
    assert page.get_by_alt_text("Image 1 with the trigger").is_visible()
    assert page.locator(".chart:visible").count() == 0


def test_hostile_names_stay_text(browser, hostile):
    page, faults = opened(browser, hostile)
    assert (faults, page.locator("main a, main script, main b").count()) == ([], 0)
    assert all(name in page.inner_text("main") for name in HOSTILE)
    assert HOSTILE[0] in page.locator("#chart-neural_cleanse").text_content()
