from dataclasses import replace
from datetime import date

import pytest

import auditor
from auditor.core.results import SignOff
from auditor.report.gate import Waiver, with_waivers
from tests.support import CLEAN, HOSTILE, SAMPLES, wrapped_onnx


@pytest.fixture(scope="session")
def hostile():
    """A result in which every name that comes from a user or a file is markup."""
    result = auditor.scan(SAMPLES / "badnets.onnx", CLEAN, class_names=HOSTILE, checks=["neural_cleanse"])
    text = " ".join(HOSTILE)
    model = replace(result.model, path=f"/home/someone/{text.replace('/', '')}.onnx", format=text)
    waiver = Waiver(model.fingerprint, result.findings[0].id, text + "\x00\n#", date.max)
    return with_waivers(replace(result, model=model, sign_off=SignOff(text, text, text)), [waiver], date.min)


@pytest.fixture
def results(badnets_result, clean_result, unseen):
    """One of each verdict."""
    few = unseen[0][:30], unseen[1][:30]
    found = [
        badnets_result,
        clean_result,
        auditor.scan(SAMPLES / "badnets.onnx", few, checks=["neural_cleanse"]),
        auditor.scan(wrapped_onnx(lambda net, x: net(x) * 0), CLEAN),
    ]
    assert len({result.verdict for result in found}) == 4
    return found
