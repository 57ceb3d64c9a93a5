import json
from datetime import date

import pytest

import auditor
from auditor.report.waivers import Waiver, with_waivers
from tests.support import CLEAN, HOSTILE, SAMPLES, wrapped_onnx


@pytest.fixture(scope="session")
def hostile():
    """A result in which every name that comes from a user or a file is markup."""
    result = auditor.scan(SAMPLES / "badnets.onnx", CLEAN, class_names=HOSTILE, checks=["neural_cleanse"]).to_dict()
    text = " ".join(HOSTILE).replace("/", "")
    result["model"] |= {"path": f"/home/someone/{text}.onnx", "format": text}
    result["sign_off"] = dict.fromkeys(result["sign_off"], " ".join(HOSTILE))
    waiver = Waiver(
        result["model"]["fingerprint"], result["findings"][0]["id"], " ".join(HOSTILE) + "\x00\n#", date.max
    )
    return json.loads(json.dumps(with_waivers(result, [waiver], date.min)))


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
    return [json.loads(json.dumps(result.to_dict())) for result in found]
