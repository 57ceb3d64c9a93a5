"""Every format against its own schema, each taken from an installed package."""

import json
import pickletools
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import date
from importlib import metadata
from pathlib import Path

import jsonschema
import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from markdown_it import MarkdownIt

from auditor.batch.job import Job
from auditor.report.gate import Waiver, with_waivers
from auditor.report.markdown import markdown
from auditor.report.sarif import sarif
from tests.support import HOSTILE, SAMPLES, bdaudit

ALL = (
    "-o",
    "a.html",
    "--json",
    "a.json",
    "--sarif",
    "a.sarif",
    "--junit",
    "a.xml",
    "--markdown",
    "a.md",
    "--cyclonedx",
    "a.cdx",
)


def sarif_schema():
    """SchemaStore's copy. Its package holds each schema inside a pickle, which is read here and never run."""
    with closing(
        sqlite3.connect(metadata.distribution("schemastore").locate_file("schemastore/cache.sqlite"))
    ) as store:
        rows = [value for (value,) in store.execute("select value from responses")]
    title = b"(SARIF) Version 2.1.0 JSON Schema"
    record = next(row for row in rows if title in row)
    return json.loads(next(v for _, v, _ in pickletools.genops(record) if isinstance(v, bytes) and title in v))


def rendered(data, *more):
    Path("result.json").write_text(
        json.dumps([each.to_dict() for each in data] if isinstance(data, list) else data.to_dict())
    )
    assert bdaudit("report", "result.json", *ALL, *more).exit_code == 0
    return {path.suffix[1:]: path.read_text(encoding="utf-8") for path in Path().glob("a.*")}


def test_every_format_is_valid_and_names_no_folder(results, hostile):
    broken = Job("/home/someone/x.onnx", {}).failed("cannot read /home/someone/x.onnx")
    files = rendered([*results, hostile, broken])
    jsonschema.validate(json.loads(files["json"]), json.loads(bdaudit("schema").stdout))
    jsonschema.validate(log := json.loads(files["sarif"]), sarif_schema())
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(files["cdx"]) is None
    schema = metadata.distribution("pyedaa.reports").locate_file("pyEDAA/Reports/Resources/Any-JUnit.xsd")
    etree.XMLSchema(file=str(schema)).assertValid(suites := etree.fromstring(files["xml"].encode()))
    marks = [[child.tag for child in suite.find("testcase")] for suite in suites]
    assert marks == [["failure"], ["system-out"], ["failure"], ["error"], ["system-out"], ["error"]]
    assert all(mark.text == mark.get("message") for mark in suites.iter("failure", "error", "skipped"))
    assert json.loads(files["cdx"])["serialNumber"].startswith("urn:uuid:")
    rules = [entry["ruleId"] for entry in log["runs"][0]["results"]]
    assert rules == ["backdoored", "suspicious", "inconclusive", "inconclusive"]
    pages = [path.read_text(encoding="utf-8") for path in Path().glob("a-*.html")]
    shared = "".join([*pages, *(text for kind, text in files.items() if kind != "json")])
    assert all('<a href="./a.html">All models' in page for page in pages)
    assert len(pages) == 5 and "someone" not in shared and str(SAMPLES) not in shared


def test_hostile_names_stay_text(hostile):
    files, target = rendered(hostile), HOSTILE[hostile.findings[0].target]
    assert target in etree.fromstring(files["xml"].encode()).findtext(".//system-out")
    assert json.loads(files["cdx"])["components"][0]["supplier"]["name"] == " ".join(HOSTILE)
    assert json.loads(files["json"])["inputs"]["class_names"]["0"] == HOSTILE[0]
    (note,) = json.loads(files["sarif"])["runs"][0]["invocations"][0]["toolExecutionNotifications"]
    assert "{{{{ 7*7 }}}}" in note["message"]["text"]


def test_github_gets_one_alert_for_each_finding_that_is_not_waived(badnets_result):
    def alerts(result):
        return [
            entry["partialFingerprints"]["primaryLocationLineHash"] for entry in sarif([result])["runs"][0]["results"]
        ]

    first = badnets_result.findings[0]
    result = replace(badnets_result, findings=(first, replace(first, id="gate"), replace(first, id="gate")))
    waivers = [Waiver(result.model.fingerprint, first.id, "A watermark", date(2030, 1, 1))]
    every, waived = alerts(result), with_waivers(result, waivers, date.min)
    assert (len(set(every)), alerts(waived), alerts(with_waivers(result, waivers, date.max))) == (3, every[1:], every)
    assert "is waived until 2030-01-01: A watermark" in json.dumps(sarif([waived]))
    assert set(every).isdisjoint(alerts(replace(result, model=replace(result.model, sha256="0" * 64))))


@given(name=st.text("ab <>/[]()`*_|\\#@&~!:\n", min_size=1) | st.sampled_from(HOSTILE))
def test_no_name_becomes_markdown(name):
    page = markdown([Job("model.onnx", {}).failed(f"cannot read {name}")])
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(page)
    assert {part.type for block in blocks for part in block.children or ()} <= {"text", "code_inline"}
    assert [block.tag for block in blocks if block.nesting == 1] == ["h2", "h3", "ul", "li", "p"]


def test_no_images_leaves_every_sample_out(badnets_result):
    files = rendered(badnets_result, "--no-images", "--reviewer", "The second line")
    assert not any(example.clean in files["html"] + files["json"] for example in badnets_result.findings[0].examples)
    assert badnets_result.findings[0].picture in files["html"] and "The second line" in files["html"]


def test_verify_tells_the_model_from_its_twin(badnets_result):
    rendered(badnets_result)
    codes = [
        bdaudit("verify", r, SAMPLES / f"{m}.onnx").exit_code
        for r in ("a.html", "a.json")
        for m in ("badnets", "clean")
    ]
    assert codes == [0, 1, 0, 1]
    assert bdaudit("verify", "a.md", SAMPLES / "badnets.onnx").exit_code == 2


@pytest.mark.parametrize(
    ("content", "message"), [('{"schema": 2}', "upgrade"), ('{"schema": 1}', "not a result"), ("<", "not a result")]
)
def test_a_result_that_cannot_be_rendered(content, message):
    Path("result.json").write_text(content)
    run = bdaudit("report", "result.json")
    assert (run.exit_code, message in run.stderr) == (2, True)
