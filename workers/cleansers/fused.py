"""The recommended cleanser."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from workers.cleansers.base import Cleanser, Suspects
from workers.defenses.classwise import class_means, lowest_of_each_class
from workers.defenses.stability import JitterStability, change, fall
from workers.defenses.twin import TwinFromSuspects
from workers.inference import Evidence, Need
from workers.registry import register

LEAST_CLUSTER, LEAST_CLASS = 10, 25
PLAIN_SHARE, PLAIN_SHARE_OF_A_CLASS, RIDGE = 0.4, 0.05, 0.01
SEED_LEVELS = (1.0, 2.5)
MOST_STEPS, MOST_CLUSTERS = 20, 5
LEAST_LEAD = 2.25
"""Of a cluster's suspicion over the rest of its class, in the other classes' deviations."""
CLEAN_REACH = 2.5
"""In a class with poison, an image stays if it lies within this many deviations of the clean ones."""
DOUBTFUL_GAP = 5.0
LEAST_FIT = 0.8
REASON = "its class has a cluster that a twin or jitter undoes, and it lies towards that or does not fit its label"


def _standardised(values: Tensor, among: Tensor, least_deviation: float = 0.0) -> Tensor:
    """By the median and the MAD of `among`, which a minority of poison does not move."""
    return (values - among.median()) / (1.4826 * (among - among.median()).abs().median()).clamp(
        min=least_deviation + 1e-9
    )


def _suspicions(evidence: Evidence) -> Tensor:
    """As (cues, images). Without a twin, features that survive noise are the cue in its place."""
    plain, twin, jitter = evidence["plain"], evidence["twin"], evidence["jitter"]
    if twin["has_twin"].all():
        first = torch.stack([_standardised(each, each) for each in (fall(twin, plain), change(twin))]).sum(0)
    else:
        first = twin["similarity"].double().mean(1)
    return torch.stack([_standardised(each, each) for each in (first, fall(jitter, plain))]).nan_to_num(0, 0, 0)


def _whitened(features: Tensor, labels: Tensor, is_plain: Tensor) -> Tensor:
    """In the units in which the plain images vary about their classes' means, where a trigger's direction is long."""
    residuals = features - class_means(features[is_plain], labels[is_plain])[labels]
    variances, axes = torch.linalg.eigh(torch.atleast_2d(residuals[is_plain].T.cov()).nan_to_num(0))
    ridge = (RIDGE + features.shape[1] / int(is_plain.sum())) * variances.mean()
    return residuals @ (axes / (variances + ridge).clamp(min=1e-20).sqrt())


@dataclass(frozen=True)
class Cluster:
    members: Tensor
    position: Tensor
    """Of each image, on the line from the rest of the class to the cluster, in the rest's deviations."""
    suspicion: Tensor
    gap: float
    """The members' median position, lessened if few images remain to measure a deviation on."""
    lead: float


def positions(points: Tensor, members: Tensor, others: Tensor) -> Tensor:
    """Each member is left out of its own line, or any few points would stand apart in many dimensions.

    For the same reason, the others' deviation along it counts as no less than along an average axis.
    """
    centred = points - points[others].mean(0)
    total = centred[members].sum(0)
    along, own = centred @ total, members * centred.square().sum(1)
    along = (along - own) / (total.square().sum() - 2 * members * along + own).clamp(min=1e-20).sqrt()
    return _standardised(along, along[others], float(centred[others].square().mean(1).median().sqrt()))


def _grown(points: Tensor, suspicion: Tensor, members: Tensor, left: Tensor) -> Cluster | None:
    for _ in range(MOST_STEPS):
        if min(members.sum(), (left & ~members).sum()) < LEAST_CLUSTER:
            return None
        position = positions(points, members, others := left & ~members)
        gap, lead = float(position[members].median()), float(suspicion[members].median() - suspicion[others].median())
        cluster = Cluster(members, position, suspicion, gap / (1 + 15 / int(others.sum())), lead)
        # A small cluster must not creep into the bulk. A large one may have left some of itself among the others.
        border = max(gap / 2, 2) if members.sum() < others.sum() else (gap + float(position[others].mean())) / 2
        if torch.equal(members := left & (position > border), cluster.members):
            break
    return cluster


def _clusters(points: Tensor, suspicions: Tensor, left: Tensor) -> Iterator[Cluster]:
    """Of the images of one class that are `left`, each grown from the most suspect by one cue."""
    for suspicion in suspicions:
        ranks = suspicion.masked_fill(~left, -torch.inf).argsort(descending=True, stable=True).argsort()
        ends = ranks < LEAST_CLUSTER, ranks < left.sum() - LEAST_CLUSTER
        for seeds in *ends, *(suspicion > level for level in SEED_LEVELS):
            if cluster := _grown(points, suspicion, seeds & left, left):
                yield cluster


@register("fused")
class FusedCleanser(Cleanser):
    """Remove the clusters of a class that stand apart in whitened feature space, and that a twin or jitter undoes.

    Poison reaches its label by the trigger, which a repaired twin has forgotten. That points to the first few poisoned
    images, tells which cluster is which, and spares natural subclasses. The features then find the others.
    """

    version: ClassVar[int] = 4

    gap: Annotated[float, Field(gt=0)] = 3.0
    """How many deviations a suspect cluster must lie from the rest of its class."""
    twin_epochs: Annotated[int, Field(ge=1, le=100_000)] = 4
    """Of the twin's training, on up to 750 of the least suspect images."""

    def probes(self) -> dict[str, Need]:
        return {"twin": Need(TwinFromSuspects(epochs=self.twin_epochs), 1), "jitter": Need(JitterStability(), 1)}

    def suspects(self, evidence: Evidence, labels: Tensor) -> Suspects:
        suspicions, removed = _suspicions(evidence), torch.zeros(len(labels), dtype=torch.bool)
        score, doubts, fits = suspicions.amax(0), dict[int, str](), evidence["plain"]["label"][:, 0] == labels
        is_plain = (score <= score.quantile(PLAIN_SHARE)) | lowest_of_each_class(score, labels, PLAIN_SHARE_OF_A_CLASS)
        points = _whitened(evidence["plain"]["features"][:, 0].double(), labels, is_plain)
        for label in labels.unique().tolist():
            members = labels == label
            if members.sum() < LEAST_CLASS:
                doubts[label] = "has too few images to find a cluster in"
                continue
            others = members if members.all() else ~members
            cues = torch.stack([_standardised(each[members], each[others]) for each in suspicions])
            left, reach, gap = self._peeled(points[members], cues)
            # Where the model has missed a trigger, it still sees the image's true class.
            is_misfit = ~fits[members] & ~left.all() & (fits[members][left].double().mean() >= LEAST_FIT)
            removed[members], score[members] = ~left | (reach > CLEAN_REACH) | is_misfit, score[members].maximum(reach)
            if left.all() and gap > DOUBTFUL_GAP:
                doubts[label] = f"has a cluster that lies {gap:.1f} deviations apart, and was kept"
        return Suspects(score, removed, {REASON: removed}, doubts)

    def _peeled(self, points: Tensor, suspicions: Tensor) -> tuple[Tensor, Tensor, float]:
        """One class without its poison, how far each image reaches towards that, and the widest gap that is left."""
        left, reach = torch.ones(len(points), dtype=torch.bool), torch.full((len(points),), -torch.inf).double()
        for _ in range(MOST_CLUSTERS):
            found = list(_clusters(points, suspicions, left))
            if not (sure := [each for each in found if each.gap >= self.gap and each.lead >= LEAST_LEAD]):
                break
            poison = max(sure, key=lambda each: each.lead)
            left = left & ~poison.members
            reach = reach.maximum(poison.position).maximum(_standardised(poison.suspicion, poison.suspicion[left]))
        return left, reach, max((each.gap for each in found), default=0.0)
