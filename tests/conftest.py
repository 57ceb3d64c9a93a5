import pickle
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

import auditor
from auditor.models.devices import keep_freed_memory
from auditor.search.effort import Effort
from sample_models.signs import draw_signs
from tests.support import CLEAN, SAMPLES, subject_of

torch.set_num_threads(1)  # the tests run in parallel, and a seed gives the same result only on as many threads
keep_freed_memory()
settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The quick tests go last, so that the workers end together."""
    items.sort(key=lambda item: item.path.parent.name in ("core", "data", "loading", "models", "triggers"))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path: Path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _with_a_short_search(request, monkeypatch):
    """That of a costly model, since most tests are not about how much a search finds."""
    if not request.node.get_closest_marker("full_search"):
        monkeypatch.setattr(Effort, "for_cost", lambda cost: Effort(0.25))


@pytest.fixture(scope="session")
def unseen():
    """Signs that no model was trained on and no clean set holds."""
    return draw_signs(360, seed=7)


@pytest.fixture(scope="session")
def plain():
    return subject_of(SAMPLES / "clean.onnx")


@pytest.fixture(scope="session")
def scanned(tmp_path_factory, worker_id):
    """The default scan of a sample model, made once for all the workers."""
    folder = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent

    def scan(name):
        with FileLock(folder / f"{name}.lock"):
            assert Effort.for_cost(1e-6).share == 1, "mark this test full_search"
            if not (file := folder / f"{name}.pickle").exists():
                file.write_bytes(pickle.dumps(auditor.scan(SAMPLES / f"{name}.onnx", CLEAN)))
            return pickle.loads(file.read_bytes())

    return scan


@pytest.fixture(scope="session")
def badnets_result(scanned):
    return scanned("badnets")


@pytest.fixture(scope="session")
def clean_result(scanned):
    return scanned("clean")
