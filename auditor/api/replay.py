"""Measures a known trigger: the call behind `bdaudit replay`."""

from typing import Any, Unpack

from auditor.api.provenance import run_record
from auditor.api.settings import KnownAndOptions, split
from auditor.core.errors import InputError
from auditor.core.pages import ReplayResult
from auditor.core.rates import Replay
from auditor.evaluation.supplied import open_supplied
from auditor.loading.load import load_subject
from auditor.models.opening import ModelSource


def replay(model: ModelSource, clean: Any, **settings: Unpack[KnownAndOptions]) -> Replay:
    """C-Acc, ASR and R-Acc of a trigger file, a picture, a phrase, or triggered samples with their true classes."""
    return replay_with_examples(model, clean, settings).replay


def replay_with_examples(model: ModelSource, clean: Any, settings: KnownAndOptions) -> ReplayResult:
    known, options = split(settings)
    if known.get("trigger") is None and known.get("target") is None:
        raise InputError("give --trigger FILE, or --triggered SET with --target CLASS")
    subject = load_subject(model, clean, options)
    subject.require_fit()
    supplied = open_supplied(subject, known)
    assert supplied is not None
    identity = subject.model.network.identity
    return ReplayResult(*supplied.replay(subject), identity, subject.record(), run_record(subject.model))
