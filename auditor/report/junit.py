"""JUnit XML: a suite a model, with a case for the verdict and one for each check."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from auditor.core.errors import printable
from auditor.core.exits import CLEAR, FOUND
from auditor.core.results import AuditResult, Result
from auditor.report.gate import exit_code
from auditor.report.sharing import model_name, waivers_of, why

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(results: Sequence[Result]) -> str:
    """A case fails only if the command does, so a waiver or --fail-on opens this gate too."""
    root = Element("testsuites", name="bdaudit")
    for result in results:
        code, name = exit_code(result), printable(model_name(result))
        suite = SubElement(root, "testsuite", name=name, time="0")
        if isinstance(result, AuditResult):
            suite.set("time", str(result.run.seconds))
            SubElement(SubElement(suite, "properties"), "property", name="settings", value=printable(result.settings))
        summary = " ".join([f"{result.verdict or 'error'}:", *why(result), *waivers_of(result)])
        _case(suite, "verdict", {CLEAR: None, FOUND: "failure"}.get(code, "error"), summary)
        for check, outcome in result.checks.items() if isinstance(result, AuditResult) else ():
            marks = {"passed": None, "flagged": "failure" if code == FOUND else "skipped"}
            marks |= {"failed": "skipped" if code == CLEAR else "error"}
            _case(suite, check, marks.get(outcome.status, "skipped"), f"{outcome.status}: {outcome.reason}")
        suite.set("tests", str(len(suite.findall("testcase"))))
        for attribute, tag in _COUNTS.items():
            suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True).decode() + "\n"


def _case(suite: Element, name: str, mark: str | None, message: str) -> None:
    case = SubElement(suite, "testcase", name=name, classname=suite.attrib["name"], time="0")
    text = printable(message)  # XML 1.0 has no way to write most control characters
    # Some readers show the attribute. GitLab shows the element's text, and without one a dump of its attributes.
    (SubElement(case, mark, message=text) if mark else SubElement(case, "system-out")).text = text
