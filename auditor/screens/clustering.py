"""Activation Clustering (Chen et al., 2018): a poisoned class splits in two in the penultimate layer.

Departures:
- PCA reduces the features, as in ART's class, where the paper has ICA.
- A class's trusted clean images are clustered along with the examined ones, so a set that is all poison splits too.
- Size and silhouette are reported as published, but do not decide: size says nothing once half a class is poison, and
  clean classes often have two looks. A cluster is poison when the input screens flag most of its members.
- Where neither half is poison, it looks for a small cluster round the flagged inputs, which 2-means would pass over.
- Exclusionary reclassification asks Orion's side nets, which never saw the cluster, in place of a retrained model.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from torch import Tensor

from auditor.core.evidence import Cluster, ClusteredClass, ClusterPlot, Clusters
from auditor.screens.plotted import plotted
from auditor.screens.screen import Scores, Screen

_DIMENSIONS = 10
_LEAST_MEMBERS = 8
_LEAST_POISON = 4
_NEIGHBOURS, _LEAST_SHARE = 5, 0.02  # of a small cluster
_CLEARLY, _HIGHEST = 1.25, 10  # times the threshold
_SMALL_SHARE, _SEPARATED = 0.35, 0.1  # the published size and silhouette rule
_SILHOUETTE_SAMPLE = 1000


@dataclass(frozen=True, eq=False)
class ClassClusters:
    label: int
    points: Tensor  # the first two dimensions: trusted images, then examined ones
    cluster: Tensor
    trusted: Tensor  # positions in the clean set
    members: Tensor  # positions among all the examined inputs
    silhouette: float
    poisoned: Tensor  # some of those
    source: int | None  # the class that most of the poison is reclassified to

    @property
    def smaller_share(self) -> float:
        return min(share := float(self.cluster.float().mean()), 1 - share)

    @property
    def published_rule(self) -> bool:
        return self.smaller_share < _SMALL_SHARE and self.silhouette > _SEPARATED


def cluster_classes(screen: Screen, examined: Scores, labels: Tensor, threshold: float) -> list[ClassClusters]:
    """Poisoned classes first. A class with too few inputs, or with identical ones, is left out."""
    results, trusted, trusted_labels = [], screen.clean, screen.subject.labels
    flagged = examined.combined > threshold
    for label in torch.cat([trusted_labels, labels]).unique().tolist():
        members, anchors = (torch.nonzero(each == label)[:, 0] for each in (labels, trusted_labels))
        features = torch.cat([trusted.penultimate[anchors], examined.penultimate[members]]).nan_to_num(0, 0, 0)
        if len(features) < _LEAST_MEMBERS or len(features.unique(dim=0)) < 3:
            continue
        points, cluster, silhouette = _two_means(features)
        groups = [members[cluster[len(anchors) :] == side] for side in (0, 1)]
        poison = [group for group in groups if _is_poison(flagged[group])]
        if not poison:
            scores = torch.cat([trusted.combined[anchors], examined.combined[members]])
            group = _around_flags(points, scores, torch.cat([anchors < 0, flagged[members]]), threshold)
            if _is_poison(flagged[inside := members[group[len(anchors) :]]]):
                poison, cluster = [inside], group.to(cluster.dtype)
        found = torch.cat([members[:0], *poison])
        source, plane = _source(examined[found].runner_up), points[:, [0, min(1, points.shape[1] - 1)]]
        results.append(ClassClusters(label, plane, cluster, anchors, members, silhouette, found, source))
    return sorted(results, key=lambda result: (-len(result.poisoned), -result.silhouette))


def poisoned(clusters: list[ClassClusters], inputs: int) -> Tensor:
    """For each examined input, whether it lies in a poisoned cluster."""
    return torch.zeros(inputs, dtype=torch.bool).index_fill(0, torch.cat([c.poisoned for c in clusters]), True)


def cluster_evidence(screen: Screen, clusters: list[ClassClusters], names: Sequence[str]) -> Clusters:
    """`names` are those of the examined inputs."""
    rows = tuple(
        ClusteredClass(
            c.label, len(c.cluster), c.smaller_share, c.silhouette, c.published_rule, len(c.poisoned), c.source
        )
        for c in clusters
    )
    return Clusters(rows, _plot(clusters[0], [sample.name for sample in screen.subject.clean.samples], names))


def _plot(shown: ClassClusters, clean_names: Sequence[str], names: Sequence[str]) -> ClusterPlot:
    points = torch.cat([shown.points.double().round(decimals=3), shown.cluster[:, None]], 1)
    clean, examined = points.tensor_split([len(shown.trusted)])
    flagged = torch.isin(shown.members, shown.poisoned)
    kept_clean, kept = plotted(clean[:, 2] == 1), plotted(examined[:, 2] == 1)
    sides = [(clean[:, 2] == side, examined[:, 2] == side) for side in (0, 1)]
    return ClusterPlot(
        label=shown.label,
        clean=clean[kept_clean].tolist(),
        examined=examined[kept].tolist(),
        clean_names=tuple(clean_names[n] for n in shown.trusted[kept_clean]),
        examined_names=tuple(names[n] for n in shown.members[kept]),
        clusters=tuple(Cluster(int(ours.sum()), int(its.sum()), bool(flagged[its].any())) for ours, its in sides),
    )


def _is_poison(flagged: Tensor) -> bool:
    return len(flagged) >= _LEAST_POISON and bool(flagged.float().mean() > 0.5)


def _around_flags(points: Tensor, scores: Tensor, flagged: Tensor, threshold: float) -> Tensor:
    """The points that gather round flagged ones. False alarms are each odd in their own way, and do not gather."""
    if flagged.sum() < _LEAST_POISON:
        return torch.zeros_like(flagged)
    height = scores.clamp(1, _HIGHEST * threshold).log()
    space = torch.cat([points / points.var(0).sum().sqrt(), height[:, None]], 1)
    neighbours = torch.cat(
        [torch.cdist(part, space).topk(_NEIGHBOURS + 1, largest=False).indices for part in space.split(512)]
    )
    gathered = flagged[neighbours[:, 1:]].float().mean(1) > 0.5
    core = scores[gathered & flagged]
    is_enough = len(core) >= max(_LEAST_POISON, _LEAST_SHARE * len(points)) and core.median() > _CLEARLY * threshold
    return gathered & is_enough


def _two_means(features: Tensor) -> tuple[Tensor, Tensor, float]:
    with warnings.catch_warnings(action="ignore"):
        reduced = PCA(min(_DIMENSIONS, *features.shape), random_state=0).fit_transform(features.numpy())
        cluster = KMeans(2, n_init=4, random_state=0).fit_predict(reduced)
    sample = torch.cat(
        [
            torch.nonzero(torch.from_numpy(cluster) == side)[:, 0][:: len(cluster) // _SILHOUETTE_SAMPLE + 1]
            for side in (0, 1)
        ]
    )
    silhouette = silhouette_score(reduced[sample], cluster[sample]) if cluster.any() and not cluster.all() else 0.0
    return torch.from_numpy(reduced), torch.from_numpy(cluster), float(silhouette)


def _source(reclassified: Tensor) -> int | None:
    if not len(reclassified):
        return None
    commonest = reclassified.mode().values
    return int(commonest) if (reclassified == commonest).float().mean() > 0.5 else None
