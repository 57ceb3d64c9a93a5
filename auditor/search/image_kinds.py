"""Which kind of images a model takes. That decides which probes are worth running on it."""

from auditor.loading.subject import Subject

_FINE_TUNE_SIDE = 48
_SAME_TONE = 0.02  # allows for JPEG noise; sets of photographs vary four times as much, or more


def has_fine_tune_size(subject: Subject) -> bool:
    """A model of smaller images is taken to have been trained from scratch."""
    return max(subject.clean.stored.shape[1:]) >= _FINE_TUNE_SIDE


def withstands_filters(subject: Subject) -> bool:
    """A small model that knows only one backdrop, such as digits on black, gives way to a filter even if clean."""
    if has_fine_tune_size(subject):
        return True
    channels = subject.clean.inputs.transpose(0, 1).flatten(1)
    return bool((channels - channels.median(1, keepdim=True).values).abs().median() >= _SAME_TONE)
