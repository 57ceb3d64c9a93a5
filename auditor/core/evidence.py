"""What each check saw. A report's sentences and charts are both made from these."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from auditor.core.rates import Rate
from auditor.core.records import Identity

Class = Annotated[int, Field(alias="class")]
FAR_OUT = 2.0  # times a screen's threshold: a clean sample past this is worth a look


@dataclass(frozen=True)
class NoEvidence:
    type: Literal["none"] = "none"


@dataclass(frozen=True)
class Mask:
    target: Class
    l1: float
    index: float
    unseen_asr: float | None
    mask: str  # a data URI


@dataclass(frozen=True)
class Masks:
    """Neural Cleanse's smallest mask for each target."""

    classes: tuple[Mask, ...]
    anomaly_index: float
    published_rule_flags: tuple[int, ...]
    type: Literal["masks"] = "masks"


@dataclass(frozen=True)
class WeighedCandidate:
    probe: str
    looks_for: str
    target: int | None
    source: int | None
    evidence: float
    success: float
    text: str | None = None  # of an insertion
    measures: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Candidates:
    """The best triggers that the search built, and the rule's limits."""

    candidates: tuple[WeighedCandidate, ...]
    suspicious: float
    backdoored: float | None = None
    type: Literal["candidates"] = "candidates"


@dataclass(frozen=True)
class ScreenScores:
    """One input screen's scores, thinned out if there are thousands. The counts and the lists cover every input.

    `trajectories` are TED's quartiles of rank at each layer, for the clean, examined, flagged and unflagged inputs.
    """

    threshold: float | None
    fpr: float
    clean: tuple[float | None, ...]
    examined: tuple[float | None, ...]
    flagged: Rate
    unusual_clean_inputs: tuple[str, ...]
    trajectories: Mapping[str, list[list[float]]] = field(default_factory=dict)
    worst: tuple[str, ...] = ()  # the flagged suspects, worst first
    unreadable: Mapping[str, str] = field(default_factory=dict)
    clean_names: tuple[str, ...] = ()  # one for each score
    examined_names: tuple[str, ...] = ()
    clean_total: int | None = None
    gathered: int | None = None  # how many of the flagged get the check's target
    type: Literal["scores"] = "scores"


@dataclass(frozen=True)
class ClusteredClass:
    label: Class
    members: int
    smaller_share: float
    silhouette: float
    published_rule: bool
    poisoned: int
    source: int | None


@dataclass(frozen=True)
class Cluster:
    clean: int
    examined: int
    is_flagged: bool  # then so are all of its examined members


@dataclass(frozen=True)
class ClusterPlot:
    label: Class
    clean: list[list[float]]  # x, y and the cluster
    examined: list[list[float]]
    clean_names: tuple[str, ...] = ()  # one for each point
    examined_names: tuple[str, ...] = ()
    clusters: tuple[Cluster, ...] = ()


@dataclass(frozen=True)
class Clusters:
    classes: tuple[ClusteredClass, ...]  # the plotted one first
    plot: ClusterPlot
    gathered: int | None = None  # how many of the flagged get the check's target
    type: Literal["clusters"] = "clusters"

    @property
    def shown_clusters(self) -> tuple[Cluster, ...]:
        """Of the plotted class. Release 0.1 stored only the points, so there these are counted."""
        if self.plot.clusters:
            return self.plot.clusters
        clean, examined = (
            [sum(point[2] == side for point in points) for side in (0, 1)]
            for points in (self.plot.clean, self.plot.examined)
        )
        shown = self.classes[0]
        flagged = shown.poisoned / shown.members * (sum(clean) + sum(examined))  # of the points that were kept
        choices = (False, False), (True, False), (False, True), (True, True)
        flags = min(choices, key=lambda flags: abs(sum(compress(examined, flags)) - flagged))
        return tuple(map(Cluster, clean, examined, flags, strict=False))


@dataclass(frozen=True)
class Canary:
    attack: str
    target: int | None
    source: int | None
    asr: float
    outcome: Literal["caught", "missed", "not planted"]


@dataclass(frozen=True)
class Canaries:
    canaries: tuple[Canary, ...]
    type: Literal["canaries"] = "canaries"


@dataclass(frozen=True)
class MovedLayer:
    name: str
    change: float  # the distance between its weights in the two models, as a share of their size


@dataclass(frozen=True)
class ComparedClass:
    label: Class
    accuracy: Rate
    base_accuracy: Rate
    disagreement: Rate


@dataclass(frozen=True)
class Inherited:
    """A trigger that the base obeys too."""

    description: str
    target: int | None
    asr: Rate
    base_asr: Rate


@dataclass(frozen=True)
class Comparison:
    """What changed from the base. A base that is only a backbone has no answers to compare."""

    base: Identity
    relation: Literal["same function", "fine-tune", "unrelated"]
    is_backbone: bool
    layers: tuple[MovedLayer, ...]
    disagreement: Rate
    classes: tuple[ComparedClass, ...]
    new_operators: tuple[str, ...]
    contradicted_claim: str | None = None  # the base that the supplier names, if the weights say otherwise
    inherited: tuple[Inherited, ...] = ()
    type: Literal["comparison"] = "comparison"


_TYPE_BY_KEY = {
    "anomaly_index": "masks", "candidates": "candidates", "threshold": "scores", "plot": "clusters",
    "canaries": "canaries",
}  # fmt: skip


def _migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1 stored no type, kept each measure beside the evidence, and listed insertions under their own key."""
    if "type" in stored:
        return stored
    rows = [
        {"probe": "word" if row.get("tokens") == 1 else "phrase", "looks_for": "words and phrases", "source": None}
        | row
        | {"measures": {name: row[name] for name in ("own", "tokens", "lead", "control") if name in row}}
        for row in stored.get("candidates", stored.get("insertions", ()))
    ]
    stored = stored | {"candidates": rows} if rows else stored
    return stored | {"type": next((name for key, name in _TYPE_BY_KEY.items() if key in stored), "none")}


Evidence = Annotated[
    NoEvidence | Masks | Candidates | ScreenScores | Clusters | Canaries | Comparison,
    Field(discriminator="type"),
    BeforeValidator(_migrated),
]
