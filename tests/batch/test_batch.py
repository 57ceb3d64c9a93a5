import json
import shutil
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch
from distributed import Client, LocalCluster

import auditor
from auditor.batch import runner
from auditor.batch.cache import Cache
from auditor.batch.job import Job
from tests.support import CLEAN, SAMPLES, Wrapped, bdaudit, copy_of_clean, sample_module

FAST = ("--checks", "neural_cleanse", "--json", "result.json")


def verdicts():
    return [result["verdict"] for result in json.loads(Path("result.json").read_text())]


def test_a_manifest_survives_a_crash_and_resumes(monkeypatch):
    Path("models").mkdir()
    shutil.copy(SAMPLES / "badnets.onnx", "models")
    torch.save(sample_module().state_dict(), "models/weights.pt")
    Path("models/crash.py").write_text("import os\nos.abort()")
    Path("torch.py").write_text("raise SystemExit('the working folder is on the import path')")
    Path("models/all.toml").write_text(f"""clean = "{CLEAN.as_posix()}"
        [[model]]
        path = "badnets.onnx"
        seed = 3
        [[model]]
        path = "weights.pt"
        arch = "crash.py:net"
        """)
    assert "only with --trust-code" in bdaudit("scan", "models/all.toml").stderr
    run_locally, started = runner.run_locally, []

    def interrupted(jobs, parallel):
        started.append(sorted(jobs))
        yield from run_locally(jobs, parallel)
        if len(started) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(runner, "run_locally", interrupted)
    first, second = (bdaudit("scan", "models/all.toml", "--trust-code", *FAST) for _ in range(2))
    assert (first.exit_code, second.exit_code, started, verdicts()) == (2, 1, [[0, 1], [1]], ["backdoored", None])
    assert "weights.pt: its process crashed" in second.stderr and "(cached)" in second.stdout
    assert "--seed 3" in Path("report-1-badnets.html").read_text(encoding="utf-8")
    assert Path("report-1-badnets.triggers/trigger-to-3.npz").exists() and not Path("report.unfinished").exists()


def test_a_dask_worker_is_killed_halfway():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        victim, killed = psutil.Process(next(iter(cluster.workers.values())).pid), []

        def kill_when_busy():
            while not (children := victim.children()):
                time.sleep(0.1)
            for process in (victim, *children):
                process.kill()
                killed.append(process.pid)

        threading.Thread(target=kill_when_busy, daemon=True).start()
        models = SAMPLES / "badnets.onnx", SAMPLES / "clean.onnx"
        run = bdaudit("scan", *models, "--clean", CLEAN, *FAST, "--scheduler", client.scheduler.address)
    assert (bool(killed), run.exit_code, verdicts()) == (True, 1, ["backdoored", "no_backdoor_found"])


def test_the_cache_key_follows_the_model_the_data_and_the_settings():
    model, clean = Path(shutil.copy(SAMPLES / "clean.onnx", "model.onnx")), copy_of_clean()

    def key(**more):
        return Cache(Path("cache")).entry(Job(str(model), {"clean": clean, "seed": 0} | more))

    keys = [key(), key(seed=1), key(trigger=model)]
    assert key() == keys[0]
    next(clean.glob("stop/*")).rename(clean / "ahead_only/moved.png")
    keys.append(key())
    shutil.copy(SAMPLES / "badnets.onnx", model)
    assert len({*keys, key()}) == 5


@pytest.mark.parametrize(("name", "verdict"), [("clean", "inconclusive"), ("badnets", "backdoored")])
def test_when_time_runs_out_findings_stand_and_nothing_is_cleared(name, verdict, monkeypatch):
    clock, late = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 1e6 * any("blended" in step for step in late))
    result = auditor.scan(SAMPLES / f"{name}.onnx", CLEAN, time_limit=1e5, progress=late.append)
    assert (result.verdict, result.complete, result.checks["trigger_search"].status) == (verdict, False, "failed")
    assert "patches of any place and shape" in result.searched and "fine warps (time ran out)" in result.not_searched


def test_batches_shrink_when_memory_runs_out():
    def cramped(net, images):
        if len(images) > 40:
            raise torch.OutOfMemoryError
        return net(images)

    result = auditor.scan(Wrapped(sample_module("badnets"), cramped), CLEAN, checks=["neural_cleanse", "ted"])
    assert (result.verdict, result.findings[0].target, result.complete) == ("backdoored", 3, True)
