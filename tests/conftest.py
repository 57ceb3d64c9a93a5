from pathlib import Path

import pytest
import torch
from hypothesis import settings

import auditor
from sample_models.signs import draw_signs
from tests.support import CLEAN, SAMPLES, subject_of

torch.set_num_threads(1)  # the tests run in parallel, and a seed gives the same result only on as many threads
settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path: Path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def unseen():
    """Signs that no model was trained on and no clean set holds."""
    return draw_signs(360, seed=7)


@pytest.fixture(scope="session")
def plain():
    return subject_of(SAMPLES / "clean.onnx")


@pytest.fixture(scope="session")
def badnets_result():
    return auditor.scan(SAMPLES / "badnets.onnx", CLEAN)


@pytest.fixture(scope="session")
def clean_result():
    return auditor.scan(SAMPLES / "clean.onnx", CLEAN)
