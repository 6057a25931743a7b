"""Tables with a row for each class that was seen, and a last row for every other class."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def class_sums(values: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of each class's rows of `values` (images, width), and the class sizes as a column."""
    members = functional.one_hot(labels, int(labels.max()) + 2).T.to(values.dtype)
    return members @ values, members.sum(1, keepdim=True)


def class_means(values: Tensor, labels: Tensor, prior: float = 0.0) -> Tensor:
    """Each class's mean, as if `prior` more of its images lay at the mean of all. An absent class gets that mean."""
    overall = values.mean(0)
    sums, counts = class_sums(values - overall, labels)
    return overall + torch.where(counts > 0, sums / (counts + prior), 0)


def rows_of(table: Tensor, labels: Tensor) -> Tensor:
    return table[labels.long().clamp(max=len(table) - 1)]


def lowest_of_each_class(values: Tensor, labels: Tensor, share: float) -> Tensor:
    """Marks that share of each class, rounded up."""
    chosen = torch.zeros(len(labels), dtype=torch.bool)
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0]
        chosen[members[values[members].argsort(stable=True)[: math.ceil(share * len(members))]]] = True
    return chosen
