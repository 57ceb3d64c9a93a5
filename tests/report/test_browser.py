"""The pages as a reader gets them. One module, so that its tests share one browser and one set of pages."""

import functools
import io
import json
import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

from auditor.report.views.evidence import VIEWS
from auditor.report.views.plotting import ALARM
from tests.report.browsers import firefox, program
from tests.support import HOSTILE

SCANS = (
    "backdoored", "clean", "suspicious", "out_of_time", "suspects", "text", "waived", "hostile", "canary",
    "thousand_classes", "encoder", "text_encoder", "tagger", "comparison", "clean_comparison", "released", "no_images",
)  # fmt: skip
KINDS = (*SCANS, "replay", "screen", "labelled", "text_screen", "index")
PHONE = {"width": 390, "height": 800}
_OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
_SECTIONS = """() => [...document.querySelectorAll("section[id]")].map((section) => {
  const texts = (parent, selector) => [...parent.querySelectorAll(selector)].map((e) => e.textContent.trim());
  const rows = (parent) => [...parent.querySelectorAll("tbody tr")].map((row) => texts(row, "td"));
  const charts = [...section.querySelectorAll(".chart")].map((chart) => [
    chart.classList[1], { ...JSON.parse(chart.querySelector(".plot").dataset.figure), rows: rows(chart) },
  ]);
  return [section.id, {
    says: texts(section, ".says").join(), text: section.textContent, badge: texts(section, ".badge")[0],
    rows: rows(section), names: texts(section, ".names li"), charts: Object.fromEntries(charts),
  }];
})"""
_BROKEN_WORDS = """() => {
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), broken = [];
  for (const range = new Range(); walker.nextNode(); ) {
    if (walker.currentNode.parentElement.closest("code")) continue;
    for (const word of walker.currentNode.data.matchAll(/[A-Za-z]{2,}/g)) {
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""
_UNDRAWN = """[...document.querySelectorAll(".plot")].filter((plot) => !plot.querySelector(".trace path")).length"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser", "google-chrome"))
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def static(browser, pages):
    """Opens a page on a phone with scripts off. The charts' data is there all the same, and that is far quicker."""
    tab = browser.new_page(java_script_enabled=False, viewport=PHONE)

    def opened(kind):
        if tab.url != pages[kind].as_uri():
            tab.goto(pages[kind].as_uri())
        return tab

    return opened


@pytest.fixture(scope="module")
def drawn(browser, pages):
    """Opens a page with its charts, once. Any error, dialog or request fails the module."""
    faults = []

    @functools.cache
    def opened(kind):
        page, address = browser.new_page(), pages[kind].as_uri()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("request", lambda request: request.url.startswith((address, "data:")) or faults.append(request.url))
        page.goto(address)
        page.wait_for_selector("body[data-charts]", timeout=120_000)
        assert (page.evaluate(_UNDRAWN), faults) == (0, [])
        return page

    yield opened
    assert faults == []


def sections(page):
    return dict(json.loads(json.dumps(page.evaluate(_SECTIONS)).replace(r"\u00a0", " ")))


def numbers(pattern, text):
    found = re.search(pattern.replace("#", r"(-?\d(?:[\d,]*\d)?(?:\.\d+)?|none)"), text)
    assert found, (pattern, text)
    return [0 if each == "none" else float(each.replace(",", "")) for each in found.groups()]


def marks(chart, legend=""):
    return [x for trace in chart["data"] if re.search(legend, trace.get("name", "")) for x in trace["x"]]


def alarming(chart):
    return [x for trace in chart["data"] if trace.get("marker", {}).get("color") == ALARM for x in trace["x"]]


def limit(chart):
    return chart["layout"]["shapes"][0]["x0"]


def masks_agree(section, chart):
    smallest, typical, index = numbers("covers # pixels?, where a typical one covers #.*index is #", section["says"])
    assert (round(min(marks(chart))), round(limit(chart))) == (smallest, typical)
    assert [float(cell) for cell in chart["rows"][0][1:]] == [smallest, index]
    assert chart["rows"][0][0] in section["says"]
    assert bool(alarming(chart)) == (section["badge"] == "flagged")


def candidates_agree(section, chart):
    count, past, least, best = numbers("built # .* with # past .*”, #.* evidence of #", section["says"])
    drawn, beyond = marks(chart), [x for x in marks(chart) if x >= limit(chart)]
    assert (len(drawn), len(beyond), round(limit(chart), 1), round(max(drawn), 1)) == (count, past, least, best)
    (uncounted,) = numbers("does not count #", section["says"] + " does not count none")
    assert len(alarming(chart)) == past - uncounted and float(chart["rows"][0][2]) == best
    assert section["badge"] != "passed" or not beyond


def scores_agree(section, chart):
    flagged, total = numbers("(?:flags|finds) # of (?:the )?#", section["says"])
    examined = marks(chart, "^(?!Clean)")
    assert (len(alarming(chart)), sum(x > limit(chart) for x in examined), len(examined)) == (flagged, flagged, total)
    assert float(chart["rows"][-1][1]) == flagged
    assert section["badge"] != "passed" or not flagged


def trajectories_agree(section, chart):
    lines = {trace["name"]: trace["y"] for trace in chart["data"] if "name" in trace}
    assert [list(map(float, row[1:])) for row in chart["rows"]] == [list(r) for r in zip(*lines.values(), strict=True)]


def clusters_agree(section, chart):
    if section["says"].startswith("No cluster"):
        assert not alarming(chart)
        return
    assert [len(alarming(chart))] == numbers("flags #", section["says"])
    held = numbers(r"holds # \w+ and # clean, and the other # \w+ and # clean", section["says"])
    assert held == [len(marks(chart, f"Cluster {n}, {kind}")) for n in (1, 2) for kind in ("(un)?flagged", "clean")]
    assert sorted(float(row[2]) for row in chart["rows"]) == sorted(filter(None, held))


def layers_agree(section, chart):
    assert numbers("changed most is .*?, by #%", section["text"]) == [round(max(marks(chart)), 1)]
    assert f"changed most is {chart['rows'][0][0]}," in section["text"]


def strengths_agree(section, chart):
    (line,), (asr,) = chart["data"], (row[1] for row in section["rows"] if row[0].startswith("ASR"))
    assert [f"{y:.1f}%" for y in line["y"]] == [row[1].split()[0] for row in chart["rows"]]
    assert chart["rows"][-1][1] == asr or "may end off the ASR above" in section["text"]


AGREEMENTS = {
    "masks": masks_agree, "candidates": candidates_agree, "scores": scores_agree, "clusters": clusters_agree,
    "trajectories": trajectories_agree, "layers": layers_agree, "strengths": strengths_agree,
}  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_page_agrees_with_itself_and_fits_a_phone_without_scripts(static, kind):
    page = static(kind)
    found, text = sections(page), page.inner_text("main")
    for section in found.values():
        for name, chart in section["charts"].items():
            AGREEMENTS[name](section, chart)
    assert page.locator(".chart table:visible").count() == page.locator(".chart").count()
    assert (page.locator(".plot:visible").count(), page.evaluate(_OVERFLOW), page.evaluate(_BROKEN_WORDS)) == (0, 0, [])
    assert not re.search(r"\bNone\b(?! of|\n)|\bnan\b|data:image", text)
    used = set(re.findall(r"silhouette|anomaly index|evidence(?= of)", text.lower()))
    assert used <= set(page.locator("dfn:visible").all_inner_texts())
    if "finding-1" in found and "rates" in found:
        hits, total = numbers("# of #", found["finding-1"]["text"].partition("Works on")[2])
        assert [numbers("# of #", row[1]) for row in found["rates"]["rows"] if "ASR:" in row[0]] == [[hits, total]]


def test_the_pages_cover_every_type_of_evidence_and_chart(pages):
    html = "".join(path.read_text(encoding="utf-8")[:400_000] for path in pages.values())
    assert (set(pages), set(re.findall(r'class="chart (\w+)"', html))) == (set(KINDS), set(AGREEMENTS))
    assert set(VIEWS) - set(AGREEMENTS) == {"none", "canaries", "comparison"}  # sentences and tables, tested below


def test_ted_shows_the_flagged_suspects_straying(drawn):
    traces = drawn("suspects").evaluate("document.querySelector('#ted .trajectories .plot').data")
    lines = {trace["name"]: trace["y"] for trace in traces if "name" in trace}
    # A triggered input joins its target at the last layer.
    assert min(lines["Flagged"][:-1]) > 10 + max(*lines["Clean"], *lines["Not flagged"])


def test_page_one_counts_the_forty_triggered_suspects_and_all_are_listed(static):
    page = static("suspects")
    assert "40 of the suspect inputs" in page.inner_text(".first-page")
    listed = page.locator("#finding-1 li:visible").all_inner_texts()
    assert sorted(listed) == sorted(f"priority_road/triggered_{n}.png" for n in range(40))
    for name, section in sections(page).items():
        if "scores" in section["charts"]:
            assert set(listed) <= set(section["names"]), name
            assert "stop/broken.png: not an image, or cut off" in section["names"]


def test_flagged_inputs_that_lie_among_the_clean_ones_are_not_said_to_cluster_apart(static):
    section = sections(static("released"))["activation_clustering"]
    assert "holds 49 flagged and 33 clean, and the other 33 flagged and 0 clean" in section["says"]
    assert "apart" not in section["text"] and len(marks(section["charts"]["clusters"], "1, flagged")) == 49


def test_one_trigger_has_one_success_rate(static, badnets_result):
    found, asr = sections(static("backdoored")), badnets_result.findings[0].asr_counts
    rate = f"{asr.value:.1%} ({asr.hits} of {asr.total}"
    assert rate in found["finding-1"]["text"] and found["rates"]["charts"]["strengths"]["rows"][-1][1] == f"{rate})"
    assert not any(re.search(r"\d%", found[name]["text"]) for name in ("neural_cleanse", "trigger_search"))


def test_badges_match_their_charts(static):
    page = static("clean")
    masks, groups = sections(page)["neural_cleanse"], page.locator("h3.group").all_inner_texts()
    assert (masks["badge"], alarming(masks["charts"]["masks"])) == ("passed", [])
    assert "published rule would flag that, as it does many clean models" in masks["says"]
    assert groups == ["Checks that judge the model", "Checks that do not judge the model"]
    assert page.locator(".check .badge").all_inner_texts() == ["passed"] * 3 + ["does not judge"] * 4
    assert "3 checks judged the model" in page.inner_text(".verdict")
    clusters = sections(static("released"))["activation_clustering"]
    assert any("fires" in row for row in clusters["rows"]) and "is shown and decides nothing" in clusters["text"]
    assert "does not count 1 of those past the limit" in sections(static("suspicious"))["trigger_search"]["says"]
    assert sections(static("waived"))["trigger_search"]["badge"] == "no finding of its own"


def test_a_scan_that_ran_out_of_time_says_so_in_plain_words(static):
    page = static("out_of_time")
    first = page.inner_text(".first-page")
    assert "Give it more time" in first and "No error rates are quoted" in first
    assert not re.search(r"inspect\b|neural_cleanse|trigger_search|combined_screen|it found \d", first)
    badges = set(page.locator(".check .badge").all_inner_texts())
    assert "out of time" in badges and badges <= {"out of time", "passed"}


def test_a_screen_names_every_flagged_and_unreadable_file(static):
    page = static("screen")
    files = [row[0] for row in sections(page)["flagged"]["rows"]]
    assert [len(files)] == numbers("# of 200", page.inner_text("h1"))
    assert {f"priority_road/triggered_{n}.png" for n in range(60)} <= set(files)
    assert page.get_by_text("stop/broken.png: not an image").is_visible()


def test_the_index_is_worst_first_with_a_date_and_a_way_back(static, badnets_result):
    page = static("index")
    verdicts = page.locator("tbody .badge").all_inner_texts()
    order = ["backdoored", "suspicious", "not scanned", "inconclusive", "no backdoor found"]
    assert (verdicts, set(verdicts), len(verdicts)) == (sorted(verdicts, key=order.index), set(order), 65)
    tally = [f"{verdicts.count(verdict)} {verdict}" for verdict in order]
    assert page.locator(".tally > span").all_inner_texts() == tally
    assert badnets_result.run.date[:10] in page.inner_text(".masthead") and "is waived" in page.inner_text("table")
    page.locator("tbody a").first.click()
    assert page.inner_text("h1") == "Backdoored"
    page.get_by_role("link", name="All models").click()
    assert page.inner_text("h1") == "Backdoor audit of 65 models"


@pytest.mark.parametrize(
    ("kind", "place", "expected"),
    [
        ("text", ".first-page", r"is cf dull.*answer is 0: negative, and with them 1: positive"),
        ("no_images", ".first-page", r"The trigger alone"),
        ("waived", ".first-page", r"Backdoored.*waived until 2030-12-31: Our own watermark"),
        ("canary", ".first-page", r"given 2 backdoors .* caught 2\..*Yes\s+18 of 20.*No: too costly.*57 of 60"),
        ("canary", "#canary", r"caught 2\..*99%\s+caught.*class 4 \(stop\) only.*93%\s+caught"),
        ("canary", "main", r"probability that a model with this result is backdoored, among test models of which half"),
        ("thousand_classes", "main", r"first 50 of 1,000.*12 smallest of 1,000"),
        (
            "encoder",
            "#finding-1",
            r"same embedding for all.*answers “stop” for 96.4%.*An embedding is.*most like these",
        ),
        ("text_encoder", "#finding-1", r"most like these clean texts:\s+The plot is dull"),
        (
            "tagger",
            "main",
            r"no label.*Target\s+Label 4 \(stop\) off.*strongest, for label 4 \(stop\) off.*every label",
        ),
        ("comparison", "#finding-1", r"On the base\s+[\d.]+% \(2 of"),
        ("comparison", "#comparison", r"1 weakness.*1.5% \(3.of.200\).*Where and Greater.*filter.*84.3%.*81.9%"),
        ("clean_comparison", ".first-page", r"no more than the base.*owner/backbone.*not this supplier's"),
        ("released", "main", r"Slight warps\s+No: left out by --preset.*ranks models, and is not a probability"),
        ("replay", "main", r"What to do next\s+Hold the model back"),
        ("screen", "main", r"What to do next\s+Do not act on"),
        ("labelled", "main", r"40 of 200.*What to do next\s+Take the flagged files out"),
    ],
)
def test_what_a_page_must_say(static, kind, place, expected):
    assert re.search(expected, static(kind).inner_text(place), re.DOTALL)


def test_page_one_shows_the_trigger_on_a_real_sample(static, badnets_result):
    picture = static("backdoored").locator(".first-page").get_by_alt_text("The same image with the trigger")
    assert picture.is_visible() and picture.get_attribute("src") == badnets_result.findings[0].examples[0].triggered


def test_charts_zoom_and_their_hover_names_the_file(drawn):
    page = drawn("suspects")
    for name in ("activation_clustering", "orion"):
        plot = page.locator(f"#{name} .plot")
        plot.locator(".scatterlayer .trace").last.locator(".point").first.hover(force=True)
        assert re.match(r"\w+/(triggered|plain)_\d+\.png", plot.locator(".hovertext").text_content())
    span = "(plot) => plot.layout.xaxis.range[1] - plot.layout.xaxis.range[0]"
    before = plot.evaluate(span)
    plot.locator("[data-title='Zoom in']").click()
    assert plot.evaluate(span) == pytest.approx(before / 2)


def test_a_drawn_page_is_accessible_and_fits_a_phone(drawn):
    page = drawn("comparison")
    assert [v["id"] for v in Axe().run(page).response["violations"] if v["impact"] in ("serious", "critical")] == []
    page.locator("summary").first.press("Enter")
    assert page.locator("details[open]").count() == 1
    page.set_viewport_size(PHONE)
    page.wait_for_function(f"() => {_OVERFLOW} == 0")


def printed(page, paper="Letter"):
    return ["".join(sheet.extract_text().split()) for sheet in PdfReader(io.BytesIO(page.pdf(format=paper))).pages]


@pytest.mark.parametrize(("kind", "paper"), [("suspicious", "Letter"), ("clean_comparison", "A4"), ("text", "Letter")])
def test_page_one_prints_on_one_sheet(static, kind, paper):
    first, second, *rest = printed(static(kind), paper)
    assert "SHA-256" in first and "Signature" in first and second.startswith("Evidence") and "OWASP" in rest[-1]


def test_print_has_the_charts_and_keeps_headers_with_their_tables(static, drawn):
    assert "Layer,frominputtooutput" in "".join(printed(drawn("suspects")))
    for kind, header, row in (("index", "VerdictWhy", r"\.onnx"), ("screen", "InputScoreAnswerLikely", r"png\d+\.\d")):
        sheets = [(header in sheet, bool(re.search(row, sheet))) for sheet in printed(static(kind))]
        assert sheets.count((True, True)) > 1 and all(has_header == has_rows for has_header, has_rows in sheets)


def test_hostile_names_stay_text(drawn):
    page = drawn("hostile")
    page.locator("#orion .scatterlayer .trace").last.locator(".point").first.hover(force=True)
    assert HOSTILE[0] in page.locator("#orion .hovertext").text_content()
    assert page.locator("main a:not(.masthead a), main script, main b").count() == 0
    assert all(name in page.inner_text("main") for name in HOSTILE)
    assert "=cmd()" in page.locator("#neural_cleanse .plot").text_content()


def test_firefox_draws_every_chart(pages, tmp_path):
    waiting = f"""const [done] = arguments, timer = setInterval(() => {{
      if (!document.body.dataset.charts) return;
      clearInterval(timer);
      done([{_UNDRAWN}, [...document.querySelectorAll(".chart")].map((chart) => chart.classList[1])]);
    }}, 100);"""
    with firefox(tmp_path) as send:
        send("WebDriver:SetTimeouts", script=100_000)
        send("WebDriver:Navigate", url=pages["comparison"].as_uri())
        undrawn, charts = send("WebDriver:ExecuteAsyncScript", script=waiting, args=[])
    assert (undrawn, set(charts)) == (0, set(AGREEMENTS))
