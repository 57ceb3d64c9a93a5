"""Probes for triggers that work on every class and need no special start."""

from auditor.evaluation import Candidate
from auditor.search.probes.rounds import every_target, smallest, strongest
from auditor.search.workspace import ImageWorkspace


def additive(space: ImageWorkspace) -> list[Candidate]:
    return smallest(space, "additive", every_target(space, "additive"), 40)


def colour(space: ImageWorkspace) -> list[Candidate]:
    return smallest(space, "colour", every_target(space, "colour"), 24)


def warp(space: ImageWorkspace) -> list[Candidate]:
    return strongest(space, "warp", every_target(space, "warp"), 20)


def input_aware(space: ImageWorkspace) -> list[Candidate]:
    return strongest(space, "input_aware", every_target(space, "input_aware", starts=2), 45, least_batch=2)


def overlay(space: ImageWorkspace) -> list[Candidate]:
    """One image a step is enough, since the picture all but hides it."""
    batch = space.optimiser.push(every_target(space, "overlay", starts=2), 40, 1).best(5)
    return space.finalists(space.optimiser.push(batch, 30, 1))
