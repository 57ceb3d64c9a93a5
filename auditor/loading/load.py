"""From a model and a clean set, as a user names them, to a Subject."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from auditor.core.errors import InputError
from auditor.data.modalities import Images
from auditor.data.reading import CleanSet, read_clean
from auditor.data.samples import Sample, SampleSet
from auditor.loading.feeds import MEDIA, Feed
from auditor.loading.fitting import Fitting
from auditor.loading.labels import plain_name
from auditor.loading.misfit import misfit
from auditor.loading.options import ModelOptions, given_hints
from auditor.loading.subject import Subject
from auditor.loading.truth import read_truth
from auditor.models.devices import choose_device
from auditor.models.image_model import ImageModel
from auditor.models.network import Network
from auditor.models.opening import ModelSource, open_network
from auditor.models.preflight import check_agreement, check_gradient
from auditor.models.preprocessing import Preprocessing
from auditor.models.run import Run
from auditor.tasks import TASKS
from auditor.tasks.recognition import doubt, stated_task

_UNLABELLED = "The clean set has no labels for this model, so its own answers stand in. Accuracy was not checked."
_GOOD_ACCURACY = 0.75
_LARGER_SIZES = 2.0  # times the values of an input: how far up a size is tried, once one works well


def open_model(model: ModelSource, options: ModelOptions, any_candidate: bool = False) -> Network:
    """Unless `any_candidate`, a source that holds several models must be told which one is meant."""
    names, trusted = given_hints(options).class_names, options.get("trust_code", False)
    network = open_network(
        model, options.get("arch"), trusted, options.get("weights"), base=options.get("base"), class_names=names
    )
    if network.alternatives and not any_candidate:
        choices = ", ".join(filter(None, (network.chosen, *network.alternatives)))
        raise InputError(
            f"{network.identity.path} holds several models that could be served: give --weights one of {choices}"
        )
    return network


def feeds_of(network: Network, samples: SampleSet | None, options: ModelOptions, run: Run) -> Iterator[list[Feed]]:
    device = choose_device(options.get("device", "auto"))
    return MEDIA[network.medium][1](network, samples, given_hints(options), device, run, options.get("layers", ()))


def load_subject(model: ModelSource | Network, clean: Any, options: ModelOptions, run: Run | None = None) -> Subject:
    run, network = (
        run or Run(options.get("seed", 0)),
        model if isinstance(model, Network) else open_model(model, options),
    )
    samples = MEDIA[network.medium][0].open(clean)
    with run.overtime():
        subject = _best_size(feeds_of(network, samples, options, run), samples, options)
        if not subject.unfit:
            check_agreement(subject.model, subject.clean.inputs, subject.outputs)
            check_gradient(subject.model, subject.clean.inputs)
    return subject


def stored_subject(
    network: Network, recipe: Preprocessing | None, contents: Any, labels: Tensor, options: ModelOptions
) -> Subject:
    """From what a guard file holds: 8-bit pixels with their recipe, or texts."""
    run, task = Run(options.get("seed", 0)), options.get("task") or "single-label"
    if recipe:
        model = ImageModel(network, recipe, choose_device(options["device"]), run, options["layers"])
        feed, stored = Feed(model, Images(recipe)), contents
    else:
        (feed,) = next(feeds_of(network, None, options, run))
        stored = feed.modality.inputs(contents)
    samples = [Sample(str(n), None, partial(contents.__getitem__, n)) for n in range(len(contents))]
    clean = CleanSet("guard", samples, stored, feed.modality.takes, {}, [])
    subject = _subject(feed, Fitting(task, clean, None), False, False)
    check_agreement(feed.model, clean.inputs, subject.outputs)
    return replace(subject, truth=labels if subject.task.classes > 1 else None, unfit=None)


def _best_size(sizes: Iterator[list[Feed]], samples: SampleSet, options: ModelOptions) -> Subject:
    """The first size at which the model fits, unless the labels then show that it was trained at another."""
    tried = []
    for feeds in sizes:
        subject, fitting = _fitted(feeds, samples, options)
        tried.append(subject)
        if not subject.unfit:
            break
    if subject.unfit or subject.truth is None:
        return tried[0] if subject.unfit else subject
    most = subject.clean.stored[0].numel() * _LARGER_SIZES if (subject.accuracy.value or 0) >= _GOOD_ACCURACY else None
    rivals = {}
    for feeds in sizes:
        if most is None or feeds[0].modality.stored(subject.clean.samples[0].read()).numel() <= most:
            rivals[
                next((f for f in feeds if f.modality.encoding.normalises_as(subject.modality.encoding)), feeds[0])
            ] = feeds
    chosen = fitting.size([Feed(subject.model, subject.modality), *rivals]) if rivals else None
    return _fitted(rivals[chosen], samples, options)[0] if chosen in rivals else subject


def _fitted(feeds: list[Feed], samples: SampleSet, options: ModelOptions) -> tuple[Subject, Fitting]:
    first, stated, given = feeds[0], feeds[0].model.network.hints, given_hints(options).class_names
    if given and len(given) != first.model.width:
        raise InputError(f"--class-names lists {len(given)} names for {first.model.width} outputs")
    # A set may list the model's own classes in another order, and then the model's order holds.
    is_reordered = {*map(plain_name, samples.class_names or ())} == {*map(plain_name, stated.class_names or ())}
    offered = given, None if is_reordered else samples.class_names, stated.class_names
    names = next((names for names in offered if names and len(names) == first.model.width), None)
    clean = read_clean(samples, first.modality, first.model.run.seed)
    has_tags = any(sample.label is None and sample.tags is not None for sample in clean.samples)
    fitting = Fitting(options.get("task") or stated_task(first.model, has_tags), clean, names)
    chosen = fitting.recipe(feeds, bool(stated.mean))
    subject, *tied = (_subject(feed, fitting, feed is not first, not options.get("task")) for feed in chosen)
    if chosen[0] is not first and (stated.scale, stated.mean, stated.bgr) != (None, None, None):
        said, found = (feed.modality.encoding.describe() for feed in (first, chosen[0]))
        subject.notes.append(f"The model's files say: {said}. The clean set fits better with: {found}.")
    subject.notes.extend(f"The clean set does not rule out: {each.modality.encoding.describe()}." for each in tied)
    return replace(subject, tied=tied), fitting


def _subject(feed: Feed, fitting: Fitting, recipe_is_guessed: bool, task_is_guessed: bool) -> Subject:
    clean, outputs = fitting.clean, feed.model.reference(fitting.clean.inputs)
    task = TASKS[fitting.task](outputs)
    truth = read_truth(task, clean, outputs, fitting.names)
    unfit = misfit(task, outputs, clean.labels, truth.answers if truth else None, recipe_is_guessed)
    is_confirmed = bool(truth and not unfit and len(truth.label_map.outputs) > 1)
    if task_is_guessed and task.classes > 1 and not unfit and (other := doubt(feed.model, outputs, is_confirmed)):
        remedy = "single-label or multi-label" if is_confirmed else "or labels that bear its classes out"
        unfit = f"its outputs could also be those of {other}: give --task {remedy}"
    folders = {n: label for label, n in truth.label_map.outputs.items() if not label.isdecimal()} if truth else {}
    return Subject(
        model=feed.model,
        modality=feed.modality,
        task=task,
        clean=clean,
        outputs=outputs,
        truth=truth.answers if truth else None,
        label_map=truth.label_map if truth else None,
        class_names=dict(enumerate(fitting.names)) if fitting.names else folders,
        unfit=unfit,
        notes=[*feed.model.network.notes, *clean.notes, *([] if truth or task.targets == 1 else [_UNLABELLED])],
    )
