"""The recommended detector: several signs of a trigger, under one false-positive budget."""

import torch
from torch import Tensor

from workers.defenses.conformal import ConformalDetector
from workers.defenses.patch_probes import Shuffle, drop_cells
from workers.inference import Batch, Evidence, Fitted, Need, Probe

GRID = 8


class Cover(Probe):
    """Eight disjoint drops that together cover the grid."""

    def view(self, batch: Batch, trial: int) -> Tensor:
        ranks = batch.draws.permutation("cover", GRID**2).view(-1, GRID, GRID)
        return drop_cells(batch.pixels, ranks % GRID == trial, batch.model.mean)


PROBES = {"cover": Need(Cover(), GRID), "shuffle": Need(Shuffle(grid=GRID), 4)}


def signs(evidence: Evidence) -> Tensor:
    margins = evidence["cover"]["margin"].double()
    fall = margins.median(1).values - margins.amin(1)
    return torch.stack([fall, evidence["shuffle"]["margin"].double().mean(1)], dim=1)


class Fused(ConformalDetector):
    """Flag x when a drop lowers its margin, or its margin survives shuffling, unusually far."""

    def probes(self) -> dict[str, Need]:
        return PROBES

    def fit(self, reference: Evidence, labels: Tensor) -> dict[str, Tensor]:
        clean = signs(reference)
        return {"centre": clean.mean(0), "spread": clean.std(0).clamp(min=1e-6)}

    def score(self, evidence: Evidence, fitted: Fitted) -> tuple[Tensor, dict[str, Tensor]]:
        return ((signs(evidence) - fitted["centre"]) / fitted["spread"]).amax(1), {}
